/* Points the loaded libraries' import tables at the hooks. */
#include "counting.h"
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>

struct library {
    char *name;
    uintptr_t base, start, end, read_only_start, read_only_end;
    const ElfW(Dyn) *dynamic;
};
struct list {
    struct library *libraries;
    size_t count;
    unsigned long long loads;
};

static struct list hooked;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads) {
    (void)size;
    *(unsigned long long *)loads = info->dlpi_adds;
    return 1;
}

static int list_library(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct list *list = argument;
    struct library library = {.base = info->dlpi_addr, .start = UINTPTR_MAX};
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        uintptr_t start = library.base + part->p_vaddr, end = start + part->p_memsz;
        if (part->p_type == PT_LOAD) library.start = MIN(library.start, start), library.end = MAX(library.end, end);
        if (part->p_type == PT_DYNAMIC) library.dynamic = (const void *)start;
        if (part->p_type == PT_GNU_RELRO) library.read_only_start = start & -PAGE, library.read_only_end = end & -PAGE;
    }
    struct library *longer = realloc(list->libraries, (list->count + 1) * sizeof library);
    if (!longer) return 1;
    library.name = strdup(info->dlpi_name);
    (list->libraries = longer)[list->count++] = library;
    return 0;
}

static bool contains(const struct library *library, const void *address) {
    return library->start <= (uintptr_t)address && (uintptr_t)address < library->end;
}

static void store(const struct library *library, void **slot, void (*function)(void)) {
    void *page = (void *)((uintptr_t)slot & -PAGE);
    bool read_only = library->read_only_start <= (uintptr_t)slot && (uintptr_t)slot < library->read_only_end;
    if (read_only && mprotect(page, PAGE, PROT_READ | PROT_WRITE)) return;
    __atomic_store_n((void (**)(void))slot, function, __ATOMIC_RELEASE);
    if (read_only) mprotect(page, PAGE, PROT_READ);
}

/* A slot that does not point to the real function belongs to another allocator or a profiler, and is left alone. */
static void redirect(const struct library *library, void *handle, void **slot, const ElfW(Sym) *symbol, const struct hook *hook) {
    void *real = dlsym(hook->original ? handle : RTLD_DEFAULT, hook->name);
    bool unresolved = contains(library, *slot) && symbol->st_shndx == SHN_UNDEF;
    if (hook->original && !*hook->original && *slot == real) *hook->original = real;
    if (real && (hook->original ? *slot == *hook->original : *slot == real || unresolved)) store(library, slot, hook->replacement);
}

static void hook_library(const struct library *library, void *handle) {
    uintptr_t values[DT_JMPREL + 1] = {0};
    for (const ElfW(Dyn) *entry = library->dynamic; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag > 0 && entry->d_tag <= DT_JMPREL) values[entry->d_tag] = entry->d_un.d_val;
    /* The loader has made these addresses absolute, unless the section is read-only. */
    uintptr_t shift = values[DT_STRTAB] < library->base ? library->base : 0;
    const ElfW(Sym) *symbols = (const void *)(values[DT_SYMTAB] + shift);
    const uintptr_t tables[][2] = {{values[DT_JMPREL], values[DT_PLTRELSZ]}, {values[DT_RELA], values[DT_RELASZ]}};
    for (size_t t = 0; t < 2; t++) {
        const ElfW(Rela) *first = (const void *)(tables[t][0] + shift);
        for (size_t i = 0; tables[t][0] && i < tables[t][1] / sizeof *first; i++) {
            size_t type = ELF64_R_TYPE(first[i].r_info);
            if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT) continue;
            const ElfW(Sym) *symbol = symbols + ELF64_R_SYM(first[i].r_info);
            const char *name = (const char *)(values[DT_STRTAB] + shift) + symbol->st_name;
            for (const struct hook *hook = HOOKS; hook->name; hook++)
                if (*name == *hook->name && !strcmp(name, hook->name))
                    redirect(library, handle, (void **)(library->base + first[i].r_offset), symbol, hook);
        }
    }
}

static bool is_new(const struct library *library) {
    for (size_t i = 0; i < hooked.count; i++)
        if (hooked.libraries[i].dynamic == library->dynamic) return false;
    return library->name && library->dynamic && !contains(library, &hooked) && !strstr(library->name, "/ld-linux");
}

/* Call without the GIL, which a loading library may need. Returns quickly if no library was loaded since the last call.
 * */
EXPORT void ballast_hook_libraries(void) {
    struct list now = {NULL, 0, 0};
    if (!counting || pthread_mutex_trylock(&mutex)) return;
    dl_iterate_phdr(count_loads, &now.loads);
    if (now.loads != hooked.loads) {
        dl_iterate_phdr(list_library, &now);
        for (struct library *library = now.libraries; library < now.libraries + now.count; library++) {
            /* dlopen waits until the library is fully loaded, and keeps it from being unloaded. */
            void *handle = is_new(library) ? dlopen(*library->name ? library->name : NULL, RTLD_LAZY | RTLD_NOLOAD) : NULL;
            struct link_map *loaded;
            if (handle && !dlinfo(handle, RTLD_DI_LINKMAP, &loaded) && loaded->l_ld == library->dynamic) hook_library(library, handle);
            if (handle) dlclose(handle);
            free(library->name);
        }
        dlerror();
        free(hooked.libraries);
        hooked = now;
    }
    pthread_mutex_unlock(&mutex);
}
