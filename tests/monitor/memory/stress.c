/* Threads do random things to their blocks under a tiny budget, and check every page against a model of it.
 *
 * stress FOLDER SEED LIMIT_MB. With -DDIRECT the hooks are called by name, since AddressSanitizer has its own malloc. */
#include "overflow.h"
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

const char *ballast_attach(const char *folder, const struct settings *wanted);
void ballast_measure(struct figures *now, bool reset_peaks);

#ifdef DIRECT
bool find_libc_calls(void) { return true; }
bool redirect_libc(void) { return true; }
bool is_still_redirected(void) { return true; }
#define mmap hook_mmap
#define munmap hook_munmap
#define mprotect hook_mprotect
#define madvise hook_madvise
#define mremap hook_mremap
#endif

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)))
enum { THREADS = 3, BLOCKS = 6, STEPS = 300, MOST_PAGES = 5000, ANONYMOUS_FLAGS = MAP_PRIVATE | MAP_ANONYMOUS };

struct block {
    uint8_t *at;
    size_t pages;
    bool from_malloc;
    uint8_t model[MOST_PAGES]; /* the first and last byte of each page */
};

static void verify(const struct block *b) {
    for (size_t page = 0; page < b->pages; page++)
        CHECK(b->at[page * PAGE] == b->model[page] && b->at[page * PAGE + PAGE - 1] == b->model[page]);
}

static void fill(struct block *b, size_t first, size_t count, uint8_t value) {
    for (size_t page = first; page < first + count; page++)
        b->model[page] = b->at[page * PAGE] = b->at[page * PAGE + PAGE - 1] = value;
}

static size_t some_pages(unsigned *seed) { return 1 + rand_r(seed) % (rand_r(seed) % 2 ? MOST_PAGES : 300); }

static void create(struct block *b, unsigned *seed) {
    size_t size = (b->pages = some_pages(seed)) * PAGE;
    int way = rand_r(seed) % 4;
    memset(b->model, 0, sizeof b->model);
    if ((b->from_malloc = way == 0)) b->at = calloc(1, size);
    else b->at = mmap(NULL, size, way == 1 ? PROT_NONE : READ_WRITE, ANONYMOUS_FLAGS | (way == 2) * MAP_NORESERVE, -1, 0);
    CHECK(b->at && b->at != MAP_FAILED);
    for (size_t open = 0, step = 1 + rand_r(seed) % 40; way == 1 && open < b->pages; open += step)
        CHECK(!mprotect(b->at + open * PAGE, MIN(step, b->pages - open) * PAGE, READ_WRITE));
}

static void resize(struct block *b, size_t pages) {
    uint8_t *moved = b->from_malloc ? realloc(b->at, pages * PAGE) : mremap(b->at, b->pages * PAGE, pages * PAGE, MREMAP_MAYMOVE, NULL);
    if (moved == MAP_FAILED && errno == EFAULT) return; /* the kernel refuses to grow across its own mappings */
    CHECK(moved && moved != MAP_FAILED);
    size_t before = b->pages;
    b->at = moved, b->pages = pages;
    if (pages > before && b->from_malloc) fill(b, before, pages - before, 0);
    else if (pages > before) memset(b->model + before, 0, pages - before);
}

/* Each side overwrites the block, and must not see the other do so. */
static void fork_and_overwrite(struct block *b) {
    int turn[2];
    char word = 0;
    CHECK(!pipe(turn));
    pid_t child = fork();
    if (!child) {
        CHECK(read(turn[0], &word, 1) == 1);
        verify(b);
        fill(b, 0, b->pages, 255);
        if (!b->from_malloc) CHECK(!madvise(b->at, PAGE, MADV_DONTNEED) && !b->at[0]);
        _exit(0);
    }
    int status;
    fill(b, 0, b->pages / 2, 254);
    CHECK(write(turn[1], &word, 1) == 1 && waitpid(child, &status, 0) == child && !status);
    close(turn[0]), close(turn[1]);
}

static void *work(void *argument) {
    unsigned seed = (uintptr_t)argument;
    struct block *blocks = calloc(BLOCKS, sizeof *blocks);
    int zeros = open("/dev/zero", O_RDONLY);
    for (int step = 0; step < STEPS + BLOCKS; step++) {
        struct block *b = blocks + (step < STEPS ? rand_r(&seed) % BLOCKS : step - STEPS);
        if (!b->at) create(b, &seed);
        size_t first = rand_r(&seed) % b->pages, count = 1 + rand_r(&seed) % (b->pages - first), size = count * PAGE;
        uint8_t *part = b->at + first * PAGE;
        int what = step < STEPS ? rand_r(&seed) % 100 : 99;
        if (what < 40) fill(b, first, count, 1 + step % 250);
        else if (what < 55) resize(b, some_pages(&seed));
        else if (what < 57) fork_and_overwrite(b);
        else if (what < 65) CHECK(read(zeros, part, PAGE) == (ssize_t)PAGE), b->model[first] = 0;
        else if (what >= 85) verify(b), b->from_malloc ? free(b->at) : CHECK(!munmap(b->at, b->pages * PAGE)), b->at = NULL;
        else if (b->from_malloc) verify(b);
        else if (what < 75) CHECK(!madvise(part, size, MADV_DONTNEED)), memset(b->model + first, 0, count);
        else if (what < 80) CHECK(mmap(part, size, READ_WRITE, ANONYMOUS_FLAGS | MAP_FIXED, -1, 0) == part), memset(b->model + first, 0, count);
        else CHECK(!mprotect(part, size, what % 2 ? PROT_NONE : PROT_READ | PROT_EXEC) && !mprotect(part, size, READ_WRITE));
        if (b->at && step % 4 == 0) verify(b);
    }
    close(zeros);
    free(blocks);
    return NULL;
}

int main(int count, char **arguments) {
    CHECK(count == 4);
    mallopt(M_TRIM_THRESHOLD, 65536); /* as Dask sets it */
    struct settings wanted = {40 * MIB, 48 * MIB, 0, 0};
    CHECK(!ballast_attach(arguments[1], &wanted));
#ifdef DIRECT
    lock(), forget(0, UINTPTR_MAX - 1), unlock(); /* the sanitizer's own terabytes */
#endif
    wanted.limit_bytes = atoi(arguments[3]) * MIB;
    CHECK(!ballast_attach(arguments[1], &wanted));
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++) pthread_create(threads + i, NULL, work, (void *)(atoi(arguments[2]) * THREADS + i));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    struct figures end;
    malloc_trim(0);
    for (int tries = 0; ballast_measure(&end, false), end.overflow_bytes >= 8 * MIB && tries < 100; tries++) usleep(50000);
    CHECK(end.peak_overflow_bytes > 0 && end.overflow_bytes < 8 * MIB);
}
