/* What the C for a rolled loop is written in terms of.

   It is entered with the interpreter's lock held, lets go of it, and takes it again for a moment to
   call back or to look for a Ctrl-C. If either raises, the loop returns RAISED, and ctypes passes
   the exception on. Otherwise it returns 0, or one more than the number of the check that failed.

   `short_loops.py` gives it no callback. It then also returns RAISED, with no exception, rather
   than let a stack grow large. */

void *PyEval_SaveThread(void), PyEval_RestoreThread(void *);
void *PyObject_CallFunction(void *, const char *, ...), Py_DecRef(void *), *PyErr_NoMemory(void);
int PyErr_CheckSignals(void);
void *PyMem_RawRealloc(void *, unsigned long); /* which `tracemalloc` sees */

enum { RAISED = -1, WORK_BETWEEN_POLLS = 1 << 27, LARGEST_SHORT_STACK = 4 << 20 };

/* If it `flushes` subnormal results, Python must not see that mode. See Note [Subnormals]. */
typedef struct { void *callback; int flushes, was_flushing; void *thread; } context;
typedef struct { void *items; i8 capacity; } stack;

#define NAN __builtin_nan("")
#define SIMD(...) PRAGMA(omp simd __VA_ARGS__)
#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#define COLD static __attribute__((noinline, cold))

/* In a loop, with a guess at the work of one iteration. The function declares `until_poll`. */
#define POLL(work)                                                                                \
    if (UNLIKELY((until_poll -= work) < 0)) {                                                     \
        if (is_interrupted(c)) return RAISED;                                                     \
        until_poll = WORK_BETWEEN_POLLS;                                                          \
    }

static __attribute__((noinline)) void leave_python(context *c) {
    c->thread = PyEval_SaveThread();
    if (c->flushes) c->was_flushing = set_flushing(1);
}

static __attribute__((noinline)) void enter_python(context *c) {
    if (c->flushes) set_flushing(c->was_flushing);
    PyEval_RestoreThread(c->thread);
}

COLD int is_interrupted(context *c) {
    enter_python(c);
    const int raised = PyErr_CheckSignals();
    leave_python(c);
    return raised;
}

static __attribute__((noinline)) int call_back(context *c, int number) {
    enter_python(c);
    void *result = PyObject_CallFunction(c->callback, "i", number);
    Py_DecRef(result);
    leave_python(c);
    return !result;
}

/* A ufunc's inner loop on one element, given the addresses of its code, its context and its data. */
static __attribute__((noinline)) void call_inner_loop(const i8 *loop, void **operands) {
    static const i8 one = 1, strides[8];
    typedef int code(void *, void **, const i8 *, const i8 *, void *);
    ((code *)loop[0])((void *)loop[1], operands, &one, strides, (void *)loop[2]);
}

COLD int grow(context *c, stack *s, i8 count, i8 itemsize) {
    const i8 capacity = MAX(2 * count, 1024);
    if (!c->callback && capacity * itemsize > LARGEST_SHORT_STACK) return 1;
    void *items = PyMem_RawRealloc(s->items, capacity * itemsize);
    if (items) return s->items = items, s->capacity = capacity, 0;
    enter_python(c);
    PyErr_NoMemory();
    leave_python(c);
    return 1;
}

/* Anything but -0.0: see Note [Discarded derivatives]. */
INLINE b1 is_kept_f4(f4 x) { return ((union { f4 x; u4 bits; }){x}).bits != 1u << 31; }
INLINE b1 is_kept_f8(f8 x) { return ((union { f8 x; u8 bits; }){x}).bits != 1ull << 63; }
INLINE b1 is_kept_c8(c8 z) { return is_kept_f4(__real__ z); }
INLINE b1 is_kept_c16(c16 z) { return is_kept_f8(__real__ z); }
