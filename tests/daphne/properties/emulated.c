/* Calls an exported kernel. Its arguments are the library and a file for each buffer.
 * Every buffer ends at a page that faults, and is written back to its file. It prints what the kernel returned. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_BUFFERS = 32 };

#define EIGHT(b) (b)[0], (b)[1], (b)[2], (b)[3], (b)[4], (b)[5], (b)[6], (b)[7]
#define EIGHT_POINTERS void *, void *, void *, void *, void *, void *, void *, void *

/* A function ignores the arguments after its own. */
typedef int Kernel(EIGHT_POINTERS, EIGHT_POINTERS, EIGHT_POINTERS, EIGHT_POINTERS);

int main(int word_count, char **words) {
    size_t page = sysconf(_SC_PAGESIZE);
    void *library = dlopen(words[1], RTLD_NOW), *buffers[MOST_BUFFERS] = {0};
    if (!library) return fputs(dlerror(), stderr), 1;
    int count = word_count - 2;
    if (count > MOST_BUFFERS) return 2;
    FILE *files[MOST_BUFFERS];
    size_t lengths[MOST_BUFFERS];
    for (int n = 0; n < count; n++) {
        files[n] = fopen(words[n + 2], "r+");
        fseek(files[n], 0, SEEK_END);
        lengths[n] = ftell(files[n]);
        size_t room = (lengths[n] / page + 1) * page;
        char *start = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(start + room, page, PROT_NONE);
        buffers[n] = start + room - lengths[n];
        rewind(files[n]);
        if (fread(buffers[n], 1, lengths[n], files[n]) != lengths[n]) return 3;
    }
    Kernel *kernel = (Kernel *)dlsym(library, "Kernel");
    printf("%d\n", kernel(EIGHT(buffers), EIGHT(buffers + 8), EIGHT(buffers + 16), EIGHT(buffers + 24)));
    for (int n = 0; n < count; n++) {
        rewind(files[n]);
        fwrite(buffers[n], 1, lengths[n], files[n]);
        fclose(files[n]);
    }
}
