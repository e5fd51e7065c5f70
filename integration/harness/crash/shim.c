// Preloaded into the server under test, this sees each durable step below one folder, SQLite's included.
//
// A step is a line such as "sync data/catalog.db-wal", "sync data/tables/" or "rename data/stages/1/a.csv".
//
//   CRASH_DISK     the folder to watch, as an absolute path without symlinks
//   CRASH_SHADOW   a folder on the same file system, which receives:
//       steps            every step so far, one a line
//       inodes/N         a hard link to each file seen, so that its inode number is never used again
//       contents/N       the file's bytes as of its last sync (N.new, if present, is newer)
//       folders/%a%b%    the entries of a/b/ as of its last sync: "N name\0", with N = 0 for a folder
//       full             while the test keeps a file of this name, writes to the disk fail with ENOSPC
//   CRASH_SKIP     a regular expression: syncs that match do nothing
//   CRASH_AT       a regular expression: the process is killed at the CRASH_COUNT-th step that matches,
//                  before the step or, if CRASH_AFTER is 1, after it
//
// Steps happen one at a time, and the shadow is valid whenever the process is killed. It stands in for the
// disk, so watched files are not really synced.

#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <regex.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static pthread_mutex_t one_step_at_a_time = PTHREAD_MUTEX_INITIALIZER;
static const char *disk;
static int shadow, steps;
static regex_t skip, crash_at;
static long matches_left;
static bool crash_after;

static long must(long result, const char *what) {
    if (result < 0) {
        fprintf(stderr, "crash shim: %s: %s\n", what, strerror(errno));
        abort();
    }
    return result;
}

static const char *variable(const char *name) {
    const char *text = getenv(name);
    must(text ? 0 : -1, name);
    return text;
}

__attribute__((constructor)) static void configure(void) {
    disk = variable("CRASH_DISK");
    shadow = must(open(variable("CRASH_SHADOW"), O_DIRECTORY | O_CLOEXEC), "CRASH_SHADOW");
    steps = must(openat(shadow, "steps", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), "steps");
    must(regcomp(&skip, variable("CRASH_SKIP"), REG_EXTENDED | REG_NOSUB) ? -1 : 0, "CRASH_SKIP");
    must(regcomp(&crash_at, variable("CRASH_AT"), REG_EXTENDED | REG_NOSUB) ? -1 : 0, "CRASH_AT");
    matches_left = atol(variable("CRASH_COUNT"));
    crash_after = atoi(variable("CRASH_AFTER"));
}

// ---- Steps and fail points ----

struct step {
    char text[PATH_MAX + 16];
    const char *path;  // Within `text`: relative to the disk, with a final slash for a folder.
    bool fatal;
};

static void descriptor_path(int descriptor, char path[PATH_MAX]) {
    char link[64] = "/proc/self/cwd";
    if (descriptor != AT_FDCWD) snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = '\0';
}

// Describes a step on `name`, which may be empty or relative to `base`. False if it is not on the disk.
static bool describe(struct step *step, const char *action, int base, const char *name, bool is_folder) {
    char base_path[PATH_MAX] = "", path[2 * PATH_MAX + 2];
    if (name[0] != '/') descriptor_path(base, base_path);
    snprintf(path, sizeof path, "%s%s%s%s", base_path, *base_path && *name ? "/" : "", name, is_folder ? "/" : "");
    size_t prefix = strlen(disk);
    if (strncmp(path, disk, prefix) != 0 || path[prefix] != '/') return false;
    snprintf(step->text, sizeof step->text, "%.8s %.*s", action, PATH_MAX, path + prefix + 1);
    step->path = step->text + strlen(action) + 1;
    return true;
}

static void crash(void) {
    // Other threads go on meanwhile, so a reply that does not wait for this step gets out.
    usleep(30000);
    kill(getpid(), SIGKILL);
    for (;;) pause();
}

static void begin(struct step *step) {
    pthread_mutex_lock(&one_step_at_a_time);
    must(dprintf(steps, "%s\n", step->text), "steps");
    step->fatal = regexec(&crash_at, step->text, 0, NULL, 0) == 0 && --matches_left == 0;
    if (step->fatal && !crash_after) crash();
}

static int end(const struct step *step, int result) {
    if (step->fatal) crash();
    pthread_mutex_unlock(&one_step_at_a_time);
    return result;
}

// ---- The shadow ----

// False if the file has just been removed.
static bool pin_inode(int base, const char *name, ino_t inode, int flags) {
    char pin[64];
    snprintf(pin, sizeof pin, "inodes/%lu", inode);
    if (REAL(linkat)(base, name, shadow, pin, flags) == 0 || errno == EEXIST) return true;
    must(errno == ENOENT ? 0 : -1, pin);
    return false;
}

static int create_draft(void) {
    return must(openat(shadow, "draft", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), "draft");
}

// Renaming straight over the old file would make ext4 write the new one out, which is slow.
static void publish_draft(const char *name) {
    char newer[PATH_MAX + 8];
    snprintf(newer, sizeof newer, "%s.new", name);
    must(REAL(renameat)(shadow, "draft", shadow, newer), newer);
    REAL(unlinkat)(shadow, name, 0);
    must(REAL(renameat)(shadow, newer, shadow, name), name);
}

static void record_file(int file, const struct stat *status) {
    char link[64], name[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    snprintf(name, sizeof name, "contents/%lu", status->st_ino);
    if (!pin_inode(AT_FDCWD, link, status->st_ino, AT_SYMLINK_FOLLOW)) return;
    // Closing a second descriptor would drop SQLite's locks, so reopen only what cannot be read.
    bool readable = (fcntl(file, F_GETFL) & O_ACCMODE) != O_WRONLY;
    int source = readable ? file : must(open(link, O_RDONLY | O_CLOEXEC), link);
    int draft = create_draft();
    for (off_t offset = 0; must(sendfile(draft, source, &offset, 1 << 30), name) > 0;) {}
    close(draft);
    if (!readable) close(source);
    publish_draft(name);
}

static void listing_name(const char *path, char name[PATH_MAX]) {
    snprintf(name, PATH_MAX, "folders/%%%s", path);
    for (char *letter = name + strlen("folders/"); *letter; letter++) {
        if (*letter == '/') *letter = '%';
    }
}

static void record_folder(int folder, const char *path) {
    DIR *entries = fdopendir(must(openat(folder, ".", O_DIRECTORY | O_CLOEXEC), path));
    FILE *draft = fdopen(create_draft(), "w");
    for (struct dirent *entry; (entry = readdir(entries));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        struct stat status;
        if (fstatat(folder, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0) continue;
        ino_t inode = S_ISDIR(status.st_mode) ? 0 : status.st_ino;
        if (inode && !pin_inode(folder, entry->d_name, inode, 0)) continue;
        fprintf(draft, "%lu %s%c", inode, entry->d_name, '\0');
    }
    closedir(entries);
    must(fclose(draft), path);
    char name[PATH_MAX];
    listing_name(path, name);
    publish_draft(name);
}

// ---- What the server calls ----

int fsync(int descriptor) {
    struct stat status;
    struct step step;
    if (fstat(descriptor, &status) < 0 || !describe(&step, "sync", descriptor, "", S_ISDIR(status.st_mode))) {
        return REAL(fsync)(descriptor);
    }
    if (regexec(&skip, step.text, 0, NULL, 0) == 0) return 0;
    begin(&step);
    if (S_ISDIR(status.st_mode)) {
        record_folder(descriptor, step.path);
    } else {
        record_file(descriptor, &status);
    }
    return end(&step, 0);
}

int fdatasync(int descriptor) { return fsync(descriptor); }

int mkdir(const char *path, mode_t mode) {
    struct step step;
    if (!describe(&step, "mkdir", AT_FDCWD, path, true)) return REAL(mkdir)(path, mode);
    begin(&step);
    if (access(path, F_OK) < 0) {
        // A new folder is empty, whatever an earlier one of its name held.
        char name[PATH_MAX];
        listing_name(step.path, name);
        close(create_draft());
        publish_draft(name);
    }
    return end(&step, REAL(mkdir)(path, mode));
}

#define CHANGES_ENTRY(action, base, name, call)                    \
    struct step step;                                              \
    if (!describe(&step, action, base, name, false)) return call;  \
    begin(&step);                                                  \
    return end(&step, call)

int rename(const char *from, const char *to) { CHANGES_ENTRY("rename", AT_FDCWD, to, REAL(rename)(from, to)); }

int linkat(int from_base, const char *from, int base, const char *to, int flags) {
    CHANGES_ENTRY("link", base, to, REAL(linkat)(from_base, from, base, to, flags));
}

int unlink(const char *path) { CHANGES_ENTRY("remove", AT_FDCWD, path, REAL(unlink)(path)); }

int unlinkat(int base, const char *path, int flags) {
    CHANGES_ENTRY("remove", base, path, REAL(unlinkat)(base, path, flags));
}

// ---- A full disk ----

static bool has_no_room(int descriptor) {
    struct step step;
    int before = errno;
    // Another library's constructor may write before ours has run.
    bool full = disk && faccessat(shadow, "full", F_OK, 0) == 0 && describe(&step, "write", descriptor, "", false);
    errno = full ? ENOSPC : before;
    return full;
}

ssize_t write(int file, const void *bytes, size_t count) {
    return has_no_room(file) ? -1 : syscall(SYS_write, file, bytes, count);
}

ssize_t writev(int file, const struct iovec *parts, int count) {
    return has_no_room(file) ? -1 : syscall(SYS_writev, file, parts, count);
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    return has_no_room(file) ? -1 : syscall(SYS_pwrite64, file, bytes, count, offset);
}

ssize_t pwrite(int file, const void *bytes, size_t count, off_t offset) { return pwrite64(file, bytes, count, offset); }
