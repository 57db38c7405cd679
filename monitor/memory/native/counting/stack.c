/* Reads the calling thread's Python frames, as faulthandler does: without the GIL, and without allocating.
 *
 * Nobody else changes a thread's frames. Python finds the offsets of their fields, so no header is needed. */
#include "counting.h"
#include <stdio.h>

enum { MOST_FRAMES = 200, KEPT_FRAMES = 4, CACHED_FILES = 1024 };
/* Python 3.14 keeps flags in the lowest bits of a frame's references. */
static const uintptr_t TAG = 3;

static struct python {
    /* In the thread's state; and then in the C frame, or -1 where the state has the frame itself. */
    ptrdiff_t frame_at, frame_in_c_frame_at;
    ptrdiff_t previous_at, code_at, instruction_at, self_at; /* in a frame */
    ptrdiff_t type_at, file_at, name_at, bytecode_at;        /* in a code object */
    const char *code_type, *task_call, *standard_library;
    const char *(*thread_state)(void);
    int (*line_of)(const char *code, int offset);
    ptrdiff_t (*length_of)(const char *text);
    uint32_t (*character_of)(const char *text, ptrdiff_t index);
} python;

EXPORT void ballast_describe_python(const struct python *layout) { python = *layout; }

static const char *field(const char *object, ptrdiff_t at) { return *(const char *const *)(object + at); }

static const char *reference(const char *frame, ptrdiff_t at) { return (const char *)((uintptr_t)field(frame, at) & ~TAG); }

static const char *innermost_frame(const char *thread_state) {
    const char *frame = field(thread_state, python.frame_at);
    return python.frame_in_c_frame_at < 0 ? frame : field(frame, python.frame_in_c_frame_at);
}

void note_base_frame(struct ledger *ledger) {
    ledger->thread_state = python.thread_state ? python.thread_state() : NULL;
    ledger->base_frame = ledger->thread_state ? field(innermost_frame(ledger->thread_state), python.previous_at) : NULL;
}

/* Writes a Python string, escaped as unicode_escape reads it. Returns the new end, or `limit` if it did not fit. */
static char *write_text(char *end, char *limit, const char *text) {
    for (ptrdiff_t i = 0, length = python.length_of(text); i < length && end < limit; i++) {
        uint32_t character = python.character_of(text, i);
        if (character >= ' ' && character < 127 && character != '\\') *end++ = character;
        else end += snprintf(end, limit - end, "\\U%08x", character);
    }
    return MIN(end, limit);
}

/* A rough filter, so that the few kept frames include the user's. lines/frames.py applies the full rule. */
static bool is_library(const char *file) {
    static struct { const char *file; ptrdiff_t length; bool is_library; } known[CACHED_FILES];
    size_t at = (uintptr_t)file / 16 % CACHED_FILES;
    if (known[at].file != file || known[at].length != python.length_of(file)) {
        char name[TEXT_BYTES];
        *write_text(name, name + sizeof name - 1, file) = 0;
        known[at].file = file, known[at].length = python.length_of(file);
        known[at].is_library = strstr(name, "-packages/") || strstr(name, "<frozen ") == name ||
                               strstr(name, python.standard_library) == name;
    }
    return known[at].is_library;
}

static struct place *free_place(struct ledger *ledger) {
    if (ledger->place_count < PLACES) return ledger->places + ledger->place_count++;
    struct place *least = NULL;
    for (struct place *place = ledger->places; place < ledger->places + PLACES; place++)
        if (!place->blocks && (!least || place->most_bytes < least->most_bytes)) least = place;
    return least;
}

/* The caller holds the ledgers' lock. */
struct place *current_place(struct ledger *ledger) {
    if (!ledger->thread_state) return NULL;
    const char *codes[KEPT_FRAMES], *frame = innermost_frame(ledger->thread_state), *part = NULL;
    int lines[KEPT_FRAMES], kept = 0;
    uint64_t hash = 0;
    for (int depth = 0; frame && frame != ledger->base_frame && depth < MOST_FRAMES; depth++) {
        const char *code = reference(frame, python.code_at);
        if (code == python.task_call) {
            part = part ? part : reference(frame, python.self_at);
        } else if (code && field(code, python.type_at) == python.code_type && kept < KEPT_FRAMES &&
                   !is_library(field(code, python.file_at))) {
            lines[kept] = python.line_of(code, field(frame, python.instruction_at) - (code + python.bytecode_at));
            hash = (hash * 31 + (uintptr_t)code) * 1000003 + lines[kept];
            codes[kept++] = code;
        }
        frame = field(frame, python.previous_at);
    }
    struct place *place = ledger->places;
    for (; place < ledger->places + ledger->place_count; place++)
        if (place->hash == hash && place->part == (uintptr_t)part) return place;
    bool reused = ledger->place_count == PLACES;
    if (!(place = free_place(ledger))) return NULL;
    ledger->located_bytes -= reused ? place->held_bytes : 0;
    *place = (struct place){.part = (uintptr_t)part, .hash = hash};
    char *end = place->text, *limit = end + TEXT_BYTES - 1;
    for (int i = 0; i < kept && end < limit; i++) {
        if ((end = write_text(end, limit, field(codes[i], python.file_at))) < limit) *end++ = '\t';
        if ((end = write_text(end, limit, field(codes[i], python.name_at))) < limit) end += snprintf(end, limit - end, "\t%d\n", lines[i]);
    }
    return place;
}
