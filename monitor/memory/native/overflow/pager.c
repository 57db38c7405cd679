/* The library's entry points, and the pager thread, which does the periodic work. Each takes the lock itself. */
#include "overflow.h"
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>

static const useconds_t CALM_MICROSECONDS = 20000, TIGHT_MICROSECONDS = 4000;
/* Pages that are in use fault back in, which takes several times as long as releasing them. */
static const double RELEASE_SHARE = 0.1;
static const double RETRY_SECONDS = 1, PAUSE_GAP_SECONDS = 0.05;
static const size_t WORTH_MOVING_BYTES = 8 * MIB;
enum { AT_LIMIT = 1, DISK_FULL = 2 };

static bool redirected, paging, frozen_for_fork, in_child;
static double disk_failed_at = -1e9;
static struct sigaction other_bus_action;

/* SIGBUS from a write to a sparse file that the disk or a quota refuses. The write is retried once the page is private.
 * */
static void on_bus_error(int number, siginfo_t *about, void *context) {
    (void)context;
    int error = errno;
    bool ours = false;
    if (about->si_code == BUS_ADRERR && !in_child) {
        bool locked = lock();
        struct region *r = region_after((uintptr_t)about->si_addr);
        /* Another thread may have frozen it since the fault. */
        bool lately = r->kind == FROZEN && seconds_now() < disk_failed_at + RETRY_SECONDS;
        if ((ours = r->start <= (uintptr_t)about->si_addr && (r->kind == OVERFLOWED || lately)) && !lately) {
            disk_failed_at = seconds_now();
            figures.exhausted = DISK_FULL;
            ours = freeze();
        }
        if (locked) unlock();
    }
    if (!ours) {
        sigaction(number, &other_bus_action, NULL);
        other_bus_action = (struct sigaction){.sa_handler = SIG_DFL}; /* that handler may pass it back */
        if (about->si_code <= 0) raise(number);
    }
    errno = error;
}

static void catch_bus_errors(void) {
    struct sigaction now, ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    if (!sigaction(SIGBUS, NULL, &now) && now.sa_sigaction != on_bus_error) sigaction(SIGBUS, &ours, &other_bus_action);
}

/* Past the limit, or on a disk that is nearly full, writes go to memory as they would without this library. */
static void check_disk(void) {
    static size_t written_before;
    struct statvfs disk;
    size_t growth = usage.written - MIN(usage.written, written_before);
    size_t margin = figures.exhausted ? settings.limit_bytes / 8 : 2 * growth;
    written_before = usage.written;
    bool full = seconds_now() < disk_failed_at + RETRY_SECONDS ||
                (!fstatvfs(scratch_folder, &disk) && disk.f_bavail * disk.f_frsize < settings.free_disk_bytes + 2 * growth);
    figures.exhausted = full ? DISK_FULL : settings.limit_bytes && usage.written + margin >= settings.limit_bytes ? AT_LIMIT : 0;
    if (figures.exhausted && usage.by_kind[OVERFLOWED]) {
        disk_failed_at = full ? seconds_now() : disk_failed_at;
        freeze();
    }
}

static bool must_move_reservations(void) {
    size_t used = usage.unevictable + usage.libraries, reserved = usage.by_kind[RESERVED];
    if (!is_tight() || !may_overflow() || reserved + usage.by_kind[FROZEN] < WORTH_MOVING_BYTES) return false;
    bool over = used > settings.budget_bytes;
    scan_reservations(over);
    size_t untouched = reserved - MIN(reserved, usage.touched[RESERVED]);
    return (untouched >= WORTH_MOVING_BYTES && used + untouched > settings.budget_bytes) ||
           usage.touched[FROZEN] >= (over ? WORTH_MOVING_BYTES : settings.budget_bytes / 8);
}

static void tend(void) {
    static double next_release, next_pause, next_slab;
    measure();
    if (figures.in_use || figures.exhausted || is_tight()) check_disk();
    if (usage.by_kind[OVERFLOWED]) catch_bus_errors();
    double began = seconds_now();
    if (usage.resident > settings.resident_bytes && began >= next_release) {
        release_pages();
        next_release = began + (seconds_now() - began) / RELEASE_SHARE;
    }
    if (began >= next_pause && must_move_reservations()) {
        bool paused = with_threads_paused(overflow_reservations);
        measure();
        scan_reservations(true);
        next_pause = seconds_now() + (paused && !must_move_reservations() ? 0 : paused ? PAUSE_GAP_SECONDS : RETRY_SECONDS);
    }
    if (began >= next_slab) drop_slab(), next_slab = began + RETRY_SECONDS;
}

/* If another library replaces the hooks, the region table goes stale, and only private mappings are safe without it. */
static void give_up(void) {
    freeze();
    settings.limit_bytes = 0;
    redirected = false;
}

static void *page(void *unused) {
    const char *name = NULL;
    for (bool going = true; going;) {
        lock();
        if (is_still_redirected()) tend();
        else give_up();
        /* The nanny reads this. */
        const char *state = settings.limit_bytes && !figures.exhausted ? "ballast-pager" : "ballast-full";
        if (state != name) prctl(PR_SET_NAME, name = state);
        bool busy = usage.by_kind[OVERFLOWED] || usage.by_kind[FROZEN] || usage.by_kind[SHMEM_OVERFLOW];
        useconds_t pause = busy || is_tight() ? TIGHT_MICROSECONDS : CALM_MICROSECONDS;
        if (!(going = paging = redirected && (settings.limit_bytes || busy))) settings.resident_bytes = SIZE_MAX / 2;
        unlock();
        usleep(pause);
    }
    return unused;
}

static bool start_pager(void) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = !pthread_create(&thread, NULL, page, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started && !pthread_detach(thread);
}

/* Parent and child would otherwise share what has overflowed. vfork and posix_spawn do not come here. */
static void before_fork(void) {
    lock();
    if (!forks_in_progress++) {
        frozen_for_fork = freeze();
        copy_regions_for_child();
    }
    unlock();
}

static void after_fork_in_parent(void) {
    lock();
    if (!--forks_in_progress) drop_regions_for_child();
    unlock();
}

static void after_fork_in_child(void) {
    if (!frozen_for_fork) _exit(127); /* its writes would reach the parent */
    use_regions_in_child();
    close_files_in_child();
    settings.limit_bytes = figures.in_use = forks_in_progress = 0;
    in_child = true;
}

/* Starts to overflow into that folder, or changes the settings. Returns NULL, or why it cannot. */
EXPORT const char *ballast_attach(const char *folder, const struct settings *wanted) {
    static bool tried;
    if (in_child) return "it was forked from a process that overflows";
    if (!tried && !(open_status() && open_page_map())) return "it cannot read /proc/self";
    bool found = tried || find_libc_calls();
    int opened = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (opened < 0) return "it cannot open its scratch folder";
    lock();
    if (!tried && (redirected = found && redirect_libc())) adopt_existing_regions();
    if (scratch_folder >= 0) close(scratch_folder);
    scratch_folder = opened;
    bool starts = redirected && !paging, first = !tried;
    if (redirected) settings = *wanted, measure(), check_disk();
    tried = true, paging |= starts;
    unlock();
    if (!redirected) return "the C library's memory calls are protected, or another library has replaced them";
    if (first) pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    if (!starts || start_pager()) return NULL;
    lock();
    settings.limit_bytes = paging = false;
    unlock();
    return "it cannot start a thread";
}

/* Nothing more overflows. What has overflowed stays until it is freed. */
EXPORT void ballast_detach(void) {
    lock();
    settings.limit_bytes = 0;
    unlock();
}

EXPORT void ballast_measure(struct figures *now, bool reset_peaks) {
    lock();
    measure();
    *now = figures;
    if (reset_peaks) {
        figures.peak_memory_bytes = figures.peak_overflow_bytes = figures.peak_total_bytes = figures.in_use = 0;
        measure();
    }
    unlock();
}

/* For reading `in_use` without a call. */
EXPORT const struct figures *ballast_figures(void) { return &figures; }
