/* For LD_PRELOAD: adds each fsync and fdatasync to the 8 bytes in the file $SYNC_COUNTER. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint64_t *count;

__attribute__((constructor)) static void map_counter(void) {
    const char *path = getenv("SYNC_COUNTER");
    int file = path ? open(path, O_RDWR) : -1;
    count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (count == MAP_FAILED) abort(); /* rather than count too few */
    close(file);
}

static int counted(long call, int file) {
    __atomic_add_fetch(count, 1, __ATOMIC_RELAXED);
    return syscall(call, file);
}

int fsync(int file) { return counted(SYS_fsync, file); }
int fdatasync(int file) { return counted(SYS_fdatasync, file); }
