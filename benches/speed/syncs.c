// Makes each sync take DELAY_MS longer, and adds a byte to the file TALLY for it.

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int tallied(long call, int file) {
    int tally = open(TALLY, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (write(tally, "", 1) != 1) _exit(1);
    close(tally);
    if (DELAY_MS) usleep(DELAY_MS * 1000);
    return syscall(call, file);
}

int fsync(int file) { return tallied(SYS_fsync, file); }
int fdatasync(int file) { return tallied(SYS_fdatasync, file); }
