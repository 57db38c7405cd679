/* The tasks' accounts, and the table of the large blocks that they hold. */
#include "counting.h"
#include <errno.h>
#include <pthread.h>

enum { BUCKETS = 4096, MOST_BLOCKS = 32768, WINDOW_PAGES = 4096, MOST_WINDOWS = 64 };
/* From this size on a block counts only as far as it is touched. */
static const size_t CHECKED_BYTES = 2 * MIB;
/* No stack is read while a task holds less than this. */
static const size_t LOCATED_BYTES = MIB;

bool counting;
EXPORT size_t ballast_event_loop_bytes;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct ledger *running;
static struct block *buckets[BUCKETS], pool[MOST_BLOCKS], *unused;
static size_t pool_used;
static int saved_errno;
static bool in_child;

static void lock(void) {
    pthread_mutex_lock(&mutex);
    saved_errno = errno;
}

static void unlock(void) {
    errno = saved_errno;
    pthread_mutex_unlock(&mutex);
}

static struct block **bucket_of(uintptr_t address) { return buckets + (address * 0x9e3779b97f4a7c15u >> 40) % BUCKETS; }

static void change(struct ledger *ledger, struct place *place, ptrdiff_t bytes) {
    ledger->held_bytes += bytes;
    ledger->peak_bytes = MAX(ledger->peak_bytes, ledger->held_bytes);
    if (!place) return;
    ledger->located_bytes += MAX(bytes, -(ptrdiff_t)place->held_bytes);
    place->held_bytes += MAX(bytes, -(ptrdiff_t)place->held_bytes);
    place->most_bytes = MAX(place->most_bytes, place->held_bytes);
    if (bytes > 0) ledger->last = place;
}

/* The block's resident bytes, by mincore. A very large block is sampled in windows. */
static size_t touched_bytes(const struct block *block) {
    static unsigned char resident[WINDOW_PAGES];
    uintptr_t start = block->address & -PAGE;
    size_t pages = block->size / PAGE, stride = MAX((size_t)WINDOW_PAGES, pages / MOST_WINDOWS), touched = 0, seen = 0;
    for (size_t first = 0; first < pages; first += stride) {
        size_t count = MIN((size_t)WINDOW_PAGES, pages - first);
        if (mincore((void *)(start + first * PAGE), count * PAGE, resident)) return block->counted_bytes;
        for (size_t i = 0; i < count; i++) touched += resident[i] & 1;
        seen += count;
    }
    return touched == seen ? block->size : (size_t)((double)block->size * touched / seen);
}

static void unlink_block(struct block *block) { block->before->after = block->after, block->after->before = block->before; }

static void link_block(struct block *block) {
    struct block *ring = &block->owner->blocks;
    block->before = block->counted_bytes < block->size ? ring : ring->before;
    block->after = block->before->after;
    block->before->after = block->after->before = block;
}

/* Counts newly touched pages. Called before a free, which may end a peak. To bound the cost, blocks over MOST_WINDOWS
 * times the freed size are skipped. */
static void count_touched(struct ledger *ledger, size_t freed_bytes) {
    for (struct block *block = ledger->blocks.after, *next; block->counted_bytes < block->size; block = next) {
        next = block->after;
        size_t touched = block->size / MOST_WINDOWS <= freed_bytes ? touched_bytes(block) : 0;
        if (touched <= block->counted_bytes) continue;
        change(ledger, block->place, touched - block->counted_bytes);
        if ((block->counted_bytes = touched) == block->size) unlink_block(block), link_block(block);
    }
}

/* The ledger to charge. A library's thread has none, so it charges the running task with the fewest assigned bytes. */
static struct ledger *owner_of(size_t bytes) {
    if (this_thread.ledger || !running || !running->next) return this_thread.ledger ? this_thread.ledger : running;
    struct ledger *least = running;
    for (struct ledger *each = running; each; each = each->next)
        if (each->assigned_bytes < least->assigned_bytes) least = each;
    least->assigned_bytes += bytes;
    return least;
}

static struct place *place_of(struct ledger *ledger, size_t bytes) {
    return ledger == this_thread.ledger && ledger->held_bytes + bytes >= LOCATED_BYTES ? current_place(ledger) : NULL;
}

static void drop(struct block *block) {
    struct block **link = bucket_of(block->address);
    while (*link != block) link = &(*link)->in_bucket;
    *link = block->in_bucket;
    unlink_block(block);
    change(block->owner, block->place, -(ptrdiff_t)block->counted_bytes);
    if (block->place) block->place->blocks--;
    if (block == block->owner->noted_block) block->owner->largest->size = 0, block->owner->noted_block = NULL;
    block->in_bucket = unused, unused = block;
}

static struct block *find(uintptr_t address) {
    struct block *block = *bucket_of(address);
    while (block && block->address != address) block = block->in_bucket;
    return block;
}

static void note_if_largest(const struct block *block) {
    struct largest_block *largest = block->owner->largest;
    if (!largest || !block->place || block->size < MAX(CHECKED_BYTES, largest->size)) return;
    memcpy(largest->text, block->place->text, TEXT_BYTES);
    largest->size = block->size, block->owner->noted_block = block;
}

void add_block(void *address, size_t size) {
    if (this_thread.event_loop) return (void)(ballast_event_loop_bytes += size);
    lock();
    struct block *block = find((uintptr_t)address), **bucket = bucket_of((uintptr_t)address);
    if (block) drop(block); /* it was freed through a pointer to the real function */
    struct ledger *owner = owner_of(size);
    if (owner && (block = unused ? unused : pool_used < MOST_BLOCKS ? pool + pool_used++ : NULL)) {
        unused = unused ? unused->in_bucket : NULL;
        size_t counted = size < CHECKED_BYTES ? size : 0;
        *block = (struct block){(uintptr_t)address, size, counted, owner, place_of(owner, size), *bucket, NULL, NULL};
        *bucket = block;
        link_block(block);
        if (block->place) block->place->blocks++;
        change(owner, block->place, counted);
        note_if_largest(block);
    }
    unlock();
}

void remove_block(void *address) {
    if (!__atomic_load_n(bucket_of((uintptr_t)address), __ATOMIC_RELAXED)) return;
    lock();
    struct block *block = find((uintptr_t)address);
    if (block) count_touched(block->owner, block->size), drop(block);
    unlock();
}

void settle_small_blocks(void) {
    ptrdiff_t bytes = this_thread.pending_bytes;
    this_thread.pending_bytes = 0;
    if (this_thread.event_loop) return (void)(ballast_event_loop_bytes += MAX(bytes, 0));
    lock();
    struct ledger *owner = owner_of(MAX(bytes, 0));
    if (owner) {
        /* Frees beyond what the task allocated are of blocks that predate the task. */
        bytes = MAX(bytes, -(ptrdiff_t)owner->small_bytes);
        if (bytes < 0) count_touched(owner, -bytes);
        else owner->last_small = place_of(owner, bytes);
        owner->small_bytes += bytes;
        change(owner, owner->last_small, bytes);
    }
    unlock();
}

/* A forked child stops counting, since another thread may have held the lock at the fork. */
static void stop_in_child(void) { counting = false, in_child = true; }

/* From the worker's event loop. */
EXPORT void ballast_count(bool on) {
    static bool registered;
    if (!registered) registered = !pthread_atfork(NULL, NULL, stop_in_child);
    this_thread.event_loop = counting = on && registered && !in_child;
}

EXPORT size_t ballast_ledger_size(void) { return sizeof(struct ledger); }

/* From the task's thread, with the GIL. */
EXPORT void ballast_open(struct ledger *ledger) {
    note_base_frame(ledger);
    lock();
    ledger->held_bytes = ledger->peak_bytes = ledger->assigned_bytes = ledger->small_bytes = ledger->place_count = 0;
    ledger->located_bytes = 0, ledger->last = ledger->last_small = NULL;
    ledger->largest = NULL, ledger->noted_block = NULL;
    ledger->blocks.before = ledger->blocks.after = &ledger->blocks;
    ledger->next = running, running = ledger, ledger->open = true;
    this_thread.ledger = ledger, this_thread.pending_bytes = 0;
    unlock();
}

/* From any thread. */
EXPORT void ballast_update(struct ledger *ledger) {
    lock();
    if (ledger->open) count_touched(ledger, SIZE_MAX);
    unlock();
}

EXPORT void ballast_close(struct ledger *ledger) {
    this_thread.ledger = NULL;
    if (in_child) return;
    lock();
    count_touched(ledger, SIZE_MAX);
    while (ledger->blocks.after != &ledger->blocks) drop(ledger->blocks.after);
    struct ledger **link = &running;
    while (*link != ledger) link = &(*link)->next;
    *link = ledger->next, ledger->open = false;
    unlock();
}
