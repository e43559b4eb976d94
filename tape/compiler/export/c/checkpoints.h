/* A loop's gradient in bounded memory.

   The forward pass pushes what the reverse pass needs on stacks. If those fill up, it runs without
   pushing instead, and keeps the loop's state every so often. On the way back each stretch between
   two such checkpoints is run again. One that is still too long for the stacks is halved. */

enum { PLAIN, PUSH, REVERSE };

typedef struct {
    int (*run)(int pass, i8 room, void **at);
    const i8 *sizes; /* in bytes, of each array of the state, and then -1 */
    i8 state_size;
    int may_fit;     /* whether it is worth a try to push all iterations */
    i8 length;       /* the iterations between two checkpoints, at first */
    i8 slots, spare; /* for the checkpoints of the forward pass, and for those of the halves */
} sweeps;

/* How `at` begins. The arrays of the state are next. */
enum { SPAN, RUNNING, RECORD, CHECKPOINTS, STATE };

/* What the forward pass leaves for the reverse one. With nothing kept, all is on the stacks. */
enum { KEPT, LENGTH, STOP, TOO_LONG };

static int run_span(const sweeps *s, int pass, i8 room, void **at, i8 start, i8 stop) {
    i8 *span = at[SPAN];
    span[0] = start, span[1] = stop;
    return s->run(pass, room, at);
}

static char *checkpoint(const sweeps *s, void **at, i8 slot) {
    return (char *)at[CHECKPOINTS] + slot * s->state_size;
}

static void save_state(const sweeps *s, void **at, i8 slot) {
    char *to = checkpoint(s, at, slot);
    for (int k = 0; s->sizes[k] >= 0; to += s->sizes[k++]) memcpy(to, at[STATE + k], s->sizes[k]);
}

static void restore_state(const sweeps *s, void **at, i8 slot) {
    const char *from = checkpoint(s, at, slot);
    for (int k = 0; s->sizes[k] >= 0; from += s->sizes[k++])
        memcpy(at[STATE + k], from, s->sizes[k]);
}

static int sweep_forward(const sweeps *s, i8 room, void **at) {
    i8 *record = at[RECORD], kept = 0, length = s->length, start = 0;
    const i8 count = ((i8 *)at[SPAN])[1];
    const u1 *running = at[RUNNING];
    record[KEPT] = 0, record[STOP] = count, record[TOO_LONG] = INT64_MAX;
    if (s->may_fit || count <= 0) {
        save_state(s, at, 0);
        const int failed = run_span(s, PUSH, room, at, 0, count);
        if (failed != NO_ROOM) return failed;
        restore_state(s, at, 0);
    }
    while (start < count && (!running || *running)) {
        if (kept == s->slots * room) { /* an even number, of which every other one stays */
            kept /= 2, length *= 2;
            for (i8 k = 1; k < kept; k++)
                memcpy(checkpoint(s, at, k), checkpoint(s, at, 2 * k), s->state_size);
        }
        const i8 stop = length < count - start ? start + length : count;
        save_state(s, at, kept++);
        TRY(run_span(s, PLAIN, room, at, start, stop));
        start = stop;
    }
    record[KEPT] = kept, record[LENGTH] = length, record[STOP] = start;
    return 0;
}

/* The slot holds the state at `start`, and all after it are free. */
static int reverse_stretch(const sweeps *s, i8 room, void **at, i8 start, i8 stop, i8 slot) {
    i8 *record = at[RECORD];
    for (;;) {
        restore_state(s, at, slot);
        if (stop - start < record[TOO_LONG]) {
            const int failed = run_span(s, PUSH, room, at, start, stop);
            if (!failed) return run_span(s, REVERSE, room, at, start, stop);
            if (failed != NO_ROOM) return failed;
            record[TOO_LONG] = stop - start;
            continue;
        }
        if (stop - start == 1 || slot + 1 == (s->slots + s->spare) * room) return NO_ROOM;
        const i8 middle = start + (stop - start) / 2;
        TRY(run_span(s, PLAIN, room, at, start, middle));
        save_state(s, at, slot + 1);
        TRY(reverse_stretch(s, room, at, middle, stop, slot + 1));
        stop = middle;
    }
}

static int sweep_backward(const sweeps *s, i8 room, void **at) {
    const i8 *record = at[RECORD];
    i8 stop = record[STOP];
    if (!record[KEPT]) return run_span(s, REVERSE, room, at, 0, stop);
    for (i8 slot = record[KEPT] - 1; slot >= 0; slot--) {
        TRY(reverse_stretch(s, room, at, slot * record[LENGTH], stop, slot));
        stop = slot * record[LENGTH];
    }
    return 0;
}
