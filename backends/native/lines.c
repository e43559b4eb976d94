/* Loops along an axis that NumPy takes at several nanoseconds an element. Results are in C order,
   and terms are added in NumPy's order. `host/lines.py` writes the parameters. */

/* The input as (before, length, after), with strides in bytes. */
typedef struct {
    const pool *pool;
    size item, threads, before, length, after, strides[3];
} scan_parameters;

typedef struct {
    const scan_parameters *p;
    const char *x;
    char *out;
    size tasks;
    int errors;
} scan_job;

#define SCAN(FROM, T)                                                                       \
    for (size k = p->before * task / j->tasks; k < stop; k++) {                             \
        const char *x = j->x + k * p->strides[0];                                           \
        T *restrict out = (T *)j->out + k * p->length * after, total = *(const FROM *)x;    \
        for (size i = 0; i < after; i++) out[i] = *(const FROM *)(x + i * across);          \
        for (size n = 1; after == 1 && n < p->length; n++)                                  \
            out[n] = total += *(const FROM *)(x + n * down);                                \
        for (size n = 1; after > 1 && n < p->length; n++, out += after)                     \
            for (size i = 0; i < after; i++)                                                \
                out[after + i] = out[i] + *(const FROM *)(x + n * down + i * across);       \
    }

static void scan_task(void *argument, i8 task, i8 worker) {
    scan_job *j = argument;
    const scan_parameters *p = j->p;
    const size after = p->after, down = p->strides[1], across = p->strides[2];
    const size stop = p->before * (task + 1) / j->tasks;
    take_errors();
    if (p->item == 1) SCAN(_Bool, int64_t)
    else if (p->item == 4) SCAN(float, float)
    else SCAN(double, double)
    report_errors(&j->errors);
}

int scan(const scan_parameters *p, const tuple *arrays) {
    if (!(arrays->items[0]->flags & ALIGNED)) return DECLINED;
    const size workers = p->pool->workers(MIN(p->threads, p->before));
    scan_job j = {p, arrays->items[0]->data, arrays->items[1]->data, MIN(8 * workers, p->before)};
    p->pool->run(workers, j.tasks, scan_task, &j);
    return j.errors;
}

#define SCATTER(T)                                                                          \
    for (size k = 0; k < count; k++) {                                                      \
        T *restrict to = (T *)x->data + (index[k] < 0 ? index[k] + rows : index[k]) * width; \
        const char *from = values->data + k * values->strides[0];                           \
        if (across == sizeof(T) && width > 8)                                               \
            _Pragma("omp simd") for (size i = 0; i < width; i++) to[i] += ((T *)from)[i];   \
        else for (size i = 0; i < width; i++) to[i] += *(const T *)(from + i * across);     \
    }

/* `np.add.at(x, index, values)` for matrices. It declines an index that is out of bounds. */
int scatter(const struct { const pool *pool; size item; } *p, const tuple *arrays) {
    const array *x = arrays->items[0], *places = arrays->items[1], *values = arrays->items[2];
    const size *index = (const size *)places->data, count = places->shape[0];
    const size rows = x->shape[0], width = x->shape[1], across = values->strides[1];
    if (!(x->flags & places->flags & values->flags & ALIGNED) || !(x->flags & WRITEABLE))
        return DECLINED;
    for (size k = 0; k < count; k++)
        if (index[k] < -rows || index[k] >= rows) return DECLINED;
    take_errors();
    if (p->item == 4) SCATTER(float)
    else SCATTER(double)
    return take_errors();
}

/* Mixes a vector of 64-bit words into four. Each step is invertible, so a change to one word always
   shows, and the rotation lets high bits such as signs reach the low ones. */
int mix(const void *p, const tuple *arrays) {
    typedef unsigned long long word;
    const array *x = arrays->items[0], *out = arrays->items[1];
    if (!(x->flags & ALIGNED)) return DECLINED;
    const word *words = (const word *)x->data;
    word a = 1, b = 2, c = 3, d = 4;
#define MIX(h, w) (h += (w) * 0x9E3779B97F4A7C15ull, h = (h << 31 | h >> 33) * 0xD1342543DE82EF95ull)
    size i = 0;
    for (; i + 4 <= x->shape[0]; i += 4)
        MIX(a, words[i]), MIX(b, words[i + 1]), MIX(c, words[i + 2]), MIX(d, words[i + 3]);
    for (; i < x->shape[0]; i++) MIX(a, words[i]);
#undef MIX
    word *result = (word *)out->data;
    result[0] = a, result[1] = b, result[2] = c, result[3] = d;
    return 0;
}
