/* Shares the lanes of a job between threads. No result depends on which of them runs a lane.

   OpenBLAS's threads spin between its calls, and would take the cores from any of ours. So where it
   has a pool, that runs our work too, on no more threads than the user now allows it. */

#include <pthread.h>
#include <time.h>

typedef struct { int (*run)(int, void *, void *, int), (*size)(void); } pool;
typedef void lane_runner(void *job, i8 lane, i8 worker);

typedef struct {
    lane_runner *run;
    void *job;
    i8 lanes, worker, workers;
    char *taken; /* a flag for each lane */
    i8 ran, nanoseconds;
} share;

static i8 now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

/* Its own lanes first, which it may have in cache. Then, from the end, those not yet begun. */
static void *run_share(void *argument) {
    share *own = argument;
    const i8 lanes = own->lanes, start = lanes * own->worker / own->workers;
    const i8 count = lanes * (own->worker + 1) / own->workers - start, began = now();
    i8 ran = 0;
    for (i8 k = 0; k < lanes; k++) {
        const i8 lane = k < count ? start + k : (start + count - 1 - k + lanes) % lanes;
        if (!__atomic_test_and_set(own->taken + lane, __ATOMIC_RELAXED))
            own->run(own->job, lane, own->worker), ran++;
    }
    own->ran = ran, own->nanoseconds = now() - began;
    return 0;
}

/* When other processes or pools hold the cores, the caller waits a time slice for a thread that was
   to save it microseconds. So the time saved is kept as credit, and once that is spent the caller
   works alone for a while: twice as long each time, until the threads have paid their way again. */
enum { MS = 1000000, MOST_CREDIT = 20 * MS, LONGEST_PAUSE = 1000 * MS };
static _Atomic i8 credit = MOST_CREDIT, pause_length, alone_until;

static void settle(const share *shares, i8 began) {
    const share *timed = shares; /* the caller's, unless it came too late for any lane */
    while (!timed->ran) timed++;
    const i8 ended = now(), alone = timed->nanoseconds * timed->lanes / timed->ran;
    const i8 left = MIN(credit + alone - (ended - began), MOST_CREDIT);
    if (left < 0) {
        pause_length = MIN(2 * pause_length + MOST_CREDIT, LONGEST_PAUSE);
        alone_until = ended + pause_length;
    } else if (left == MOST_CREDIT && pause_length) pause_length = 0;
    credit = left < 0 ? MS : left; /* enough to wake a thread that has gone to sleep */
}

/* How many of the threads that are wanted the pool has. */
INLINE i8 workers_in(pool p, i8 wanted) { return p.run ? MAX(MIN(wanted, p.size()), 1) : 1; }

static void run_lanes(pool p, i8 workers, i8 lanes, lane_runner *run, void *job) {
    const i8 began = workers > 1 && lanes > 1 ? now() : 0;
    if (began <= alone_until) {
        for (i8 lane = 0; lane < lanes; lane++) run(job, lane, 0);
        return;
    }
    char taken[lanes];
    share shares[workers];
    __builtin_memset(taken, 0, sizeof taken);
    for (i8 k = 0; k < workers; k++) shares[k] = (share){run, job, lanes, k, workers, taken};
    if (p.run) p.run(workers, run_share, shares, sizeof(share));
    else {
        pthread_t threads[workers];
        i8 count = 1;
        while (count < workers && !pthread_create(threads + count, 0, run_share, shares + count))
            count++;
        run_share(shares);
        while (--count) pthread_join(threads[count], 0);
    }
    settle(shares, began);
}
