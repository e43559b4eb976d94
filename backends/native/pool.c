/* The threads that large eager ops and compiled kernels run on.

   Note [Sharing cores]
   BLAS has threads of its own, which spin for a while after each call, and other processes may want
   the cores too. Four rules keep this pool out of their way.

   1. It uses no more threads than BLAS is allowed at that moment, so one setting limits both.
   2. An idle worker yields its core to whoever wants it, and soon goes to sleep.
   3. The caller only offers its job, and starts on it at once. It takes over the tasks of a worker
      that is late, and waits for none that has not begun.
   4. If threads lose more time than they save, the caller works alone for a while. */

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

enum { MOST_WORKERS = 256, US = 1000, MS = 1000 * US, SPIN = 200 * US };
enum { IDLE, OFFERED, WORKING, DISMISSED };

typedef struct { int first, stop; } range;

/* The first of these stands for the caller, and has no thread of its own. */
typedef struct {
    _Alignas(128) _Atomic int state, is_asleep;
    _Atomic i8 left; /* the `range` of its tasks that nobody has begun */
    i8 ran, nanoseconds;
    int raised; /* its floating-point flags, which become the caller's */
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} worker;

static worker team[MOST_WORKERS];

/* `pool.py` sets these. */
int (*get_blas_threads)(void);
void (*set_blas_threads)(int);
int most_threads = 1;

/* Held for the whole of a job. It protects all that follows. */
static pthread_mutex_t in_use = PTHREAD_MUTEX_INITIALIZER;
static i8 started = 1;
static struct {
    task_runner *run;
    void *job;
    i8 workers;
    fenv_t floating_point;
} current;

static i8 now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec;
}

/* ---- BLAS's limit on threads. See Note [BLAS on our threads]. ---- */

static pthread_mutex_t holding = PTHREAD_MUTEX_INITIALIZER;
static int holders, users_limit;

static void hold_blas(void) {
    pthread_mutex_lock(&holding);
    if (!holders++ && (users_limit = get_blas_threads()) > 1) set_blas_threads(1);
    pthread_mutex_unlock(&holding);
}

/* Unless another thread has set a limit of its own meanwhile. */
static void restore_blas(void) {
    if (users_limit > 1 && get_blas_threads() == 1) set_blas_threads(users_limit);
}

static void release_blas(void) {
    pthread_mutex_lock(&holding);
    if (!--holders) restore_blas();
    pthread_mutex_unlock(&holding);
}

/* The limit as the user has set it. */
int blas_limit(void) {
    if (!get_blas_threads) return MOST_WORKERS;
    pthread_mutex_lock(&holding);
    const int limit = holders ? users_limit : get_blas_threads();
    pthread_mutex_unlock(&holding);
    return limit;
}

/* ---- Running tasks ---- */

typedef union { range tasks; i8 bits; } packed_range;

/* Claims the first or the last of a worker's tasks. Returns -1 if it has none left. */
static i8 take(worker *from, int is_own) {
    packed_range old = {.bits = from->left}, rest;
    do {
        if (old.tasks.first == old.tasks.stop) return -1;
        rest.tasks = (range){old.tasks.first + is_own, old.tasks.stop - !is_own};
    } while (!atomic_compare_exchange_weak(&from->left, &old.bits, rest.bits));
    return is_own ? old.tasks.first : rest.tasks.stop;
}

/* Its own tasks first, whose memory it may have in cache. Then the others', from their ends. */
static void run_share(worker *own) {
    const i8 number = own - team, began = now();
    i8 ran = 0;
    for (i8 k = 0; k < current.workers; k++)
        for (i8 task; (task = take(team + (number + k) % current.workers, !k)) >= 0; ran++)
            current.run(current.job, task, number);
    own->ran = ran, own->nanoseconds = now() - began;
}

/* ---- The workers' threads ---- */

static void wait_for_news(worker *own) {
    for (const i8 until = now() + SPIN; now() < until; sched_yield())
        if (own->state != IDLE) return;
    pthread_mutex_lock(&own->lock);
    own->is_asleep = 1;
    if (own->state == IDLE) pthread_cond_wait(&own->wake, &own->lock);
    own->is_asleep = 0;
    pthread_mutex_unlock(&own->lock);
}

static void tell(worker *other, int state) {
    other->state = state;
    if (!other->is_asleep) return;
    pthread_mutex_lock(&other->lock); /* once it is free, the worker is waiting for the signal */
    pthread_mutex_unlock(&other->lock);
    pthread_cond_signal(&other->wake);
}

/* A yield may cost a whole time slice, and the worker is usually about to finish. */
static void wait_until_idle(const worker *other) {
    for (const i8 until = now() + SPIN; other->state != IDLE;)
        if (now() > until) sched_yield();
}

static void *serve(void *argument) {
    for (worker *own = argument; own->state != DISMISSED; wait_for_news(own))
        if (atomic_compare_exchange_strong(&own->state, &(int){OFFERED}, WORKING)) {
            fesetenv(&current.floating_point);
            run_share(own);
            own->raised = fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT);
            own->state = IDLE;
        }
    return 0;
}

/* While BLAS's threads spin, no core looks idle, and Linux may wake a worker on the caller's own.
   So workers may run wherever the caller may, except where it is now. */
static int avoided_core = -1;

static void keep_off_callers_core(void) {
#ifdef __linux__
    cpu_set_t cores;
    const int core = sched_getcpu();
    if (core == avoided_core || sched_getaffinity(0, sizeof cores, &cores)) return;
    if (CPU_COUNT(&cores) > 1) CPU_CLR(core, &cores);
    for (i8 k = 1; k < started; k++) pthread_setaffinity_np(team[k].thread, sizeof cores, &cores);
    avoided_core = core;
#endif
}

/* Starts threads until there are `count` workers, or the system refuses. They take no signals. */
static void start_workers(i8 count) {
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    for (; started < count; started++) {
        worker *new = team + started;
        new->state = IDLE;
        if (pthread_create(&new->thread, 0, serve, new)) break;
#ifdef __linux__
        pthread_setname_np(new->thread, "tape"); /* for profilers and `top` */
#endif
    }
    pthread_sigmask(SIG_SETMASK, &callers, 0);
    avoided_core = -1;
}

/* No thread survives a fork, and Python warns of any that is running. The next job starts anew. */
static void before_fork(void) {
    pthread_mutex_lock(&in_use);
    for (i8 k = 1; k < started; k++) tell(team + k, DISMISSED);
    for (; started > 1; started--) pthread_join(team[started - 1].thread, 0);
    pthread_mutex_lock(&holding);
}

static void after_fork(void) { pthread_mutex_unlock(&holding), pthread_mutex_unlock(&in_use); }

static void after_fork_in_child(void) {
    if (holders) holders = 0, restore_blas(); /* those threads are gone */
    after_fork();
}

__attribute__((constructor)) static void set_up(void) {
    for (worker *each = team; each < team + MOST_WORKERS; each++)
        pthread_mutex_init(&each->lock, 0), pthread_cond_init(&each->wake, 0);
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

/* ---- Whether threads pay ---- */

/* A worker that loses its core in the middle of a task makes the caller wait for a time slice, when
   it was to save microseconds. So the time saved is kept as credit, and once that is spent the caller
   works alone for a while: twice as long each time, until the threads have paid their way again. */
enum { MOST_CREDIT = 20 * MS, LONGEST_PAUSE = 1000 * MS };
static i8 credit = MOST_CREDIT, pause_length;
static _Atomic i8 alone_until;

static void update_credit(i8 tasks, i8 began) {
    const worker *timed = team; /* the caller, unless it came too late for any task */
    while (!timed->ran) timed++;
    const i8 ended = now(), alone = timed->nanoseconds * tasks / timed->ran;
    const i8 left = MIN(credit + alone - (ended - began), MOST_CREDIT);
    if (left < 0) {
        pause_length = MIN(2 * pause_length + MOST_CREDIT, LONGEST_PAUSE);
        alone_until = ended + pause_length;
    } else if (left == MOST_CREDIT) pause_length = 0;
    credit = left < 0 ? MS : left; /* enough to wake a thread that has gone to sleep */
}

/* ---- What `threads.h` declares ---- */

static i8 allowed_workers(i8 wanted) {
    wanted = MIN(wanted, MIN(most_threads, MOST_WORKERS));
    if (wanted > 1) {
        const i8 limit = blas_limit();
        wanted = MIN(wanted, limit);
    }
    return MAX(wanted, 1);
}

static void run_tasks(i8 workers, i8 tasks, task_runner *run, void *job) {
    const i8 began = workers > 1 && tasks > 1 ? now() : 0;
    if (began <= alone_until || pthread_mutex_trylock(&in_use)) { /* one caller has the pool */
        for (i8 task = 0; task < tasks; task++) run(job, task, 0);
        return;
    }
    if (started < workers) start_workers(workers);
    keep_off_callers_core();
    current.run = run, current.job = job, current.workers = workers = MIN(workers, started);
    fegetenv(&current.floating_point);
    for (i8 k = 0; k < workers; k++) {
        team[k].left = (packed_range){{tasks * k / workers, tasks * (k + 1) / workers}}.bits;
        team[k].ran = 0;
    }
    for (i8 k = 1; k < workers; k++) tell(team + k, OFFERED);
    run_share(team);
    for (i8 k = 1; k < workers; k++)
        if (!atomic_compare_exchange_strong(&team[k].state, &(int){OFFERED}, IDLE)) {
            wait_until_idle(team + k);
            if (team[k].raised) feraiseexcept(team[k].raised);
        }
    update_credit(tasks, began);
    pthread_mutex_unlock(&in_use);
}

const pool the_pool = {allowed_workers, run_tasks};
