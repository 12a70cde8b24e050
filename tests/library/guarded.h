/* Buffers that start or end at a page which may not be touched. They are filled with NaN. */
#define _DEFAULT_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined _WIN32
#include <windows.h>
#define RESERVE(size) VirtualAlloc(NULL, size, MEM_RESERVE, PAGE_NOACCESS)
#define OPEN(start, size) VirtualAlloc(start, size, MEM_COMMIT, PAGE_READWRITE)
#elif defined __wasm__ /* which has no protection */
#define RESERVE(size) ((uintptr_t)malloc((size) + 64) / 64 * 64 + 64)
#define OPEN(start, size)
#else
#include <sys/mman.h>
#define RESERVE(size) mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0)
#define OPEN(start, size) mprotect(start, size, PROT_READ | PROT_WRITE)
#endif
#define PAGE 65536

static int at_end;

static void *guarded(size_t size) {
    size_t room = (size / PAGE + 1) * PAGE;
    char *start = (char *)RESERVE(room + 2 * PAGE) + PAGE;
    OPEN(start, room);
    memset(start, 0xFF, room);
    return at_end ? start + room - size : start;
}

static void *placed(const char *data, size_t size) { return memcpy(guarded(size), data, size); }

static void dump(const unsigned char *data, size_t size) {
    while (size--) printf("%02x", *data++);
    puts("");
}
