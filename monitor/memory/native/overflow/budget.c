/* Measures the process, and decides whether more memory fits. */
#include "overflow.h"
#include <stdlib.h>
#include <time.h>

/* Scanning page tables may take this share of the time. */
static const double SCAN_SHARE = 0.02;

struct settings settings = {SIZE_MAX / 2, SIZE_MAX / 2, 0, 0};
struct figures figures;
struct usage usage;
int forks_in_progress;

static int status_file = -1;
/* What may be granted without measuring again. */
static size_t credit_bytes;
static double next_scan;

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

bool open_status(void) { return (status_file = open("/proc/self/status", O_RDONLY | O_CLOEXEC)) >= 0; }

static size_t field_bytes(const char *status, const char *name) {
    const char *line = strstr(status, name);
    return line ? strtoul(line + strlen(name), NULL, 10) * 1024 : 0;
}

static size_t less(size_t value, size_t other) { return value - MIN(value, other); }

void measure(void) {
    static char status[4 * PAGE];
    ssize_t length = pread(status_file, status, sizeof status - 1, 0);
    status[MAX(length, 0)] = 0;
    size_t of_files = field_bytes(status, "\nRssFile:"), *sizes = usage.by_kind;
    usage.unevictable = field_bytes(status, "\nRssAnon:") + field_bytes(status, "\nRssShmem:");
    usage.resident = usage.unevictable + of_files;
    usage.written = written_bytes();
    memset(usage.by_kind, 0, sizeof usage.by_kind);
    EACH_REGION(r) if (r->protection & PROT_WRITE || r->file || r->kind == USER_FILE) sizes[r->kind] += r->end - r->start;
    usage.granted = less(field_bytes(status, "\nVmData:"), sizes[STACK] + sizes[RESERVED] + sizes[FROZEN]) + sizes[SHMEM];
    /* The kernel has one count for the pages of all files, so libraries' code is told apart while there are no others. */
    bool in_use = sizes[OVERFLOWED] || sizes[FROZEN] || sizes[SHMEM_OVERFLOW] || sizes[USER_FILE];
    usage.libraries = in_use ? MIN(usage.libraries, of_files) : MIN(of_files, settings.budget_bytes / 4);
    credit_bytes = 0;

    /* A file's pages count as memory while they are resident and there is room for them. */
    figures.memory_bytes = MAX(usage.unevictable, MIN(usage.resident, settings.resident_bytes));
    figures.overflow_bytes = less(usage.written, less(figures.memory_bytes, usage.unevictable + usage.libraries));
    if (!in_use) return;
    figures.peak_memory_bytes = MAX(figures.peak_memory_bytes, figures.memory_bytes);
    figures.peak_total_bytes = MAX(figures.peak_total_bytes, figures.memory_bytes + figures.overflow_bytes);
    figures.peak_overflow_bytes = MAX(figures.peak_overflow_bytes, figures.overflow_bytes);
    figures.in_use = true;
}

void scan_reservations(bool force) {
    double began = seconds_now();
    if (began < next_scan && !force) return;
    usage.touched[RESERVED] = usage.touched[FROZEN] = 0;
    EACH_REGION(r) if (r->kind == RESERVED || r->kind == FROZEN) usage.touched[r->kind] += touched_bytes(r->start, r->end);
    next_scan = began + (seconds_now() - began) / SCAN_SHARE;
}

static size_t committed_bytes(size_t touched_reservations) {
    return MAX(usage.granted + touched_reservations, usage.unevictable) + usage.libraries;
}

/* Whether `size` more bytes fit in the budget. If so, they are counted as granted. */
bool fits(size_t size) {
    if (!settings.limit_bytes) return true;
    if (size <= credit_bytes) return credit_bytes -= size, true;
    measure();
    size_t committed = committed_bytes(MIN(usage.unevictable, usage.by_kind[RESERVED] + usage.by_kind[FROZEN]));
    if (size > less(settings.budget_bytes, committed) && size <= less(settings.budget_bytes, committed_bytes(0))) {
        scan_reservations(false);
        committed = committed_bytes(usage.touched[RESERVED] + usage.touched[FROZEN]);
    }
    size_t room = less(settings.budget_bytes, committed);
    if (size > room) return false;
    credit_bytes = (room - size) / 2;
    return true;
}

/* Touching reserved pages calls no hook, so the pager must poll. The last quarter of the budget gives it time to react.
 * */
bool is_tight(void) { return usage.unevictable + usage.libraries > settings.budget_bytes / 4 * 3; }

bool may_overflow(void) { return settings.limit_bytes && !figures.exhausted && !forks_in_progress; }
