/* Loops along an axis that NumPy takes at several nanoseconds an element. Results are in C order,
   and terms are added in NumPy's order. `host/lines.py` writes the plans. */

/* The input as (before, length, after), with strides in bytes. */
typedef struct {
    pool pool;
    size item, threads, before, length, after, strides[3];
} scan_plan;

typedef struct {
    const scan_plan *p;
    const char *x;
    char *out;
    size lanes;
    int errors;
} scan_job;

#define SCAN(FROM, T)                                                                       \
    for (size k = p->before * lane / j->lanes; k < stop; k++) {                             \
        const char *x = j->x + k * p->strides[0];                                           \
        T *restrict out = (T *)j->out + k * p->length * after, total = *(const FROM *)x;    \
        for (size i = 0; i < after; i++) out[i] = *(const FROM *)(x + i * across);          \
        for (size n = 1; after == 1 && n < p->length; n++)                                  \
            out[n] = total += *(const FROM *)(x + n * down);                                \
        for (size n = 1; after > 1 && n < p->length; n++, out += after)                     \
            for (size i = 0; i < after; i++)                                                \
                out[after + i] = out[i] + *(const FROM *)(x + n * down + i * across);       \
    }

static void scan_lane(void *argument, i8 lane, i8 worker) {
    scan_job *j = argument;
    const scan_plan *p = j->p;
    const size after = p->after, down = p->strides[1], across = p->strides[2];
    const size stop = p->before * (lane + 1) / j->lanes;
    take_errors();
    if (p->item == 1) SCAN(_Bool, int64_t)
    else if (p->item == 4) SCAN(float, float)
    else SCAN(double, double)
    report_errors(&j->errors);
}

int scan(const scan_plan *p, const tuple *arrays) {
    if (!(arrays->items[0]->flags & ALIGNED)) return DECLINED;
    const size workers = workers_in(p->pool, MIN(p->threads, p->before));
    scan_job j = {p, arrays->items[0]->data, arrays->items[1]->data, MIN(8 * workers, p->before)};
    run_lanes(p->pool, workers, j.lanes, scan_lane, &j);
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
int scatter(const struct { pool pool; size item; } *p, const tuple *arrays) {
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
