/* Shares the lanes of a job between threads.

   OpenBLAS's threads spin between its calls, and would take the cores from any of ours. So where it
   has a pool, that runs our work too, on no more threads than the user now allows it. */

#include <pthread.h>

typedef struct { int (*run)(int, void *, void *, int), (*size)(void); } pool;
typedef void lane_runner(void *job, i8 lane, i8 worker);

typedef struct {
    lane_runner *run;
    void *job;
    i8 lanes, worker, workers;
    char *taken; /* a flag for each lane */
} share;

/* Its own lanes first, which it may have in cache. Then, from the end, those not yet begun. */
static void *run_share(void *argument) {
    const share *own = argument;
    const i8 lanes = own->lanes, start = lanes * own->worker / own->workers;
    const i8 count = lanes * (own->worker + 1) / own->workers - start;
    for (i8 k = 0; k < lanes; k++) {
        const i8 lane = k < count ? start + k : (start + count - 1 - k + lanes) % lanes;
        if (!__atomic_test_and_set(own->taken + lane, __ATOMIC_RELAXED))
            own->run(own->job, lane, own->worker);
    }
    return 0;
}

/* How many of the threads that are wanted the pool has. */
INLINE i8 workers_in(pool p, i8 wanted) { return p.run ? MAX(MIN(wanted, p.size()), 1) : 1; }

static void run_lanes(pool p, i8 workers, i8 lanes, lane_runner *run, void *job) {
    char taken[lanes];
    share shares[workers];
    __builtin_memset(taken, 0, sizeof taken);
    for (i8 k = 0; k < workers; k++) shares[k] = (share){run, job, lanes, k, workers, taken};
    if (p.run && workers > 1) {
        p.run(workers, run_share, shares, sizeof(share));
        return;
    }
    pthread_t threads[workers];
    i8 started = 1;
    while (started < workers && !pthread_create(threads + started, 0, run_share, shares + started))
        started++;
    run_share(shares);
    while (--started) pthread_join(threads[started], 0);
}
