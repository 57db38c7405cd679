/* Counts the memory that each task holds, and the line that allocated it. It changes no allocation.
 *
 * The allocators' functions are replaced in each loaded library's import table. A large block is remembered with its
 * owner, so whoever frees it credits the right task. Small blocks are only summed for the thread. */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#define PAGE ((size_t)4096)
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define EXPORT __attribute__((visibility("default")))

enum { PLACES = 32, TEXT_BYTES = 600 };

/* A position in the user's code. */
struct place {
    size_t held_bytes, most_bytes;
    uintptr_t part;        /* the address of the innermost Dask task, which in a fused task is one of several */
    char text[TEXT_BYTES]; /* a line for each frame, innermost first: file, function and number, between tabs */
    uint64_t hash;
    size_t blocks;
};

struct block {
    uintptr_t address;
    size_t size, counted_bytes;
    struct ledger *owner;
    struct place *place;
    struct block *in_bucket, *before, *after;
};

/* The largest block that a task has asked for, until that is freed. It lies in a mapped file, which is read if the process dies. */
struct largest_block {
    uint64_t size;
    char text[TEXT_BYTES];
};

/* One task's account. Python owns it, and reads the fields up to `places`. */
struct ledger {
    size_t held_bytes, peak_bytes;
    size_t located_bytes;  /* the part of held_bytes that is attributed to a place */
    size_t assigned_bytes; /* allocated by library threads while several tasks ran, so the owner is a guess */
    size_t place_count;
    struct place *last;
    struct largest_block *largest;
    struct place places[PLACES];
    const struct block *noted_block; /* the one in `largest` */
    size_t small_bytes;
    struct place *last_small;
    struct block blocks; /* a ring, in which those that may be partly untouched come first */
    struct ledger *next;
    bool open;
    const char *thread_state, *base_frame;
};

struct thread {
    struct ledger *ledger;
    ptrdiff_t pending_bytes;
    bool inside;     /* in a hook, so that an allocator's own calls are not counted again */
    bool event_loop; /* its allocations are charged to no task */
};
extern __thread struct thread this_thread __attribute__((tls_model("initial-exec")));
extern bool counting;

/* ledger.c */
void add_block(void *address, size_t size);
void remove_block(void *address);
void settle_small_blocks(void);

/* stack.c */
void note_base_frame(struct ledger *ledger);
struct place *current_place(struct ledger *ledger);

/* hooks.c */
struct hook {
    const char *name;
    void (*replacement)(void);
    void **original; /* for a function of another library than the C library, once that is loaded */
};
extern const struct hook HOOKS[];
