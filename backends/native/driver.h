/* What a driver knows of NumPy. `abi.py` says where objects begin, and checks the rest. */

#include <fenv.h>
#include <stdint.h>

typedef intptr_t size;

enum { ALIGNED = 0x100, WRITEABLE = 0x400, DECLINED = -1 };

/* The start of PyArrayObject. */
typedef struct {
    char head[OBJECT_HEAD];
    char *data;
    int ndim;
    const size *shape, *strides;
    void *base, *dtype;
    int flags;
} array;

typedef struct {
    char head[TUPLE_HEAD];
    const array *items[];
} tuple;

/* This thread's floating-point errors since the last call, as NumPy numbers them. */
static int take_errors(void) {
    const int kinds[] = {FE_DIVBYZERO, FE_OVERFLOW, FE_UNDERFLOW, FE_INVALID};
    const int raised = fetestexcept(kinds[0] | kinds[1] | kinds[2] | kinds[3]);
    int errors = 0;
    for (int bit = 0; bit < 4; bit++) errors |= (raised & kinds[bit] ? 1 : 0) << bit;
    if (raised) feclearexcept(raised);
    return errors;
}

static void report_errors(int *all) {
    const int errors = take_errors();
    if (errors) __atomic_fetch_or(all, errors, __ATOMIC_RELAXED);
}
