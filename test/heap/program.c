// A plain C program for `opmem run --heap`. Its argument picks what it does.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const size_t kM = 1 << 20;

static void* before_main;

__attribute__((constructor)) static void start(void) { before_main = malloc(kM); }

__attribute__((destructor)) static void finish(void) { free(before_main); }

static void churn(int rounds) {
  for (int i = 0; i < rounds; ++i) free(malloc(1 + i % 9000));
}

static int succeeded(pid_t child) {
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0;
}

static int family(void) {
  void* aligned = NULL;
  if (posix_memalign(&aligned, 64, 2 * kM) != 0) return 1;
  void* blocks[] = {aligned,
                    calloc(4, kM),
                    aligned_alloc(4096, 8 * kM),
                    memalign(64, 16 * kM),
                    valloc(32 * kM),
                    reallocarray(malloc(kM), 64, kM),
                    malloc(4095),
                    malloc(4096)};
  volatile size_t too_much = (size_t)1 << 60;
  const int refused = realloc(malloc(16), too_much) == NULL && errno == ENOMEM;
  errno = EDOM;
  for (size_t i = 0; i < sizeof blocks / sizeof *blocks; ++i) free(blocks[i]);
  return !refused || errno != EDOM;
}

// Blocks of many sizes come and go, as in a tree or a cache.
static int mixed(void) {
  enum { kSlots = 20000 };
  static void* slots[kSlots];
  unsigned seed = 1;
  for (int i = 0; i < 300000; ++i) {
    void** const slot = &slots[rand_r(&seed) % kSlots];
    const size_t size = (size_t)1 << rand_r(&seed) % 14;
    void* const moved = realloc(*slot, size + rand_r(&seed) % size);
    if (moved == NULL) return 1;
    *slot = moved;
  }
  return 0;
}

static void* short_lived(void* key) {
  pthread_setspecific(*(pthread_key_t*)key, malloc(kM));
  strerror(-1);  // NOLINT(concurrency-mt-unsafe): its buffer is freed after every exit handler.
  return NULL;
}

static int threads(void) {
  pthread_key_t key = 0;
  pthread_key_create(&key, free);
  for (int i = 0; i < 2000; ++i) {
    pthread_t thread = 0;
    pthread_create(&thread, NULL, short_lived, &key);
    pthread_join(thread, NULL);
  }
  return 0;
}

static void* endless(void* unused) {
  for (;; pthread_testcancel()) churn(100000);
  return unused;
}

static pthread_t start_endless(void) {
  pthread_t thread = 0;
  pthread_create(&thread, NULL, endless, NULL);
  return thread;
}

// Other threads allocate all the while, and at exit too.
static int forks(void) {
  start_endless();
  const pthread_t cancelled = start_endless();
  for (int i = 0; i < 20; ++i) {
    const pid_t child = fork();
    if (child == 0) _exit(malloc(3 * kM) == NULL);
    if (!succeeded(child)) return 1;
  }
  pthread_cancel(cancelled);
  return pthread_join(cancelled, NULL);
}

static int bare_clone(void) {
  const pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (child == 0) _exit(malloc(3 * kM) == NULL);
  return !succeeded(child);
}

static int execs(const char* self) {
  execl("/no/such/program", "program", NULL);
  if (errno != ENOENT) return 1;
  free(malloc(5 * kM));
  execlp(self, self, "family", NULL);
  return 1;
}

static int killed_after_failed_execs(void) {
  const pid_t child = vfork();  // NOLINT
  if (child == 0) _exit(execl("/bin/true", "true", NULL));
  execl("/no/such/program", "program", NULL);
  return raise(SIGKILL);
}

// As a daemon does: every descriptor is closed, and its number given to a file.
static int closes(void) {
  const int own = open("own.txt", O_RDWR | O_CREAT, 0666);
  int last = own;
  for (int descriptor = 3; descriptor < 5000; ++descriptor) {
    if (fcntl(descriptor, F_GETFD) >= 0) last = dup2(own, descriptor);
  }
  churn(100000);
  return last == own || write(last, "mine", 4) != 4;
}

// A child's trace is opened while the number of stdout is free.
static int redirects(void) {
  close(STDOUT_FILENO);
  const pid_t child = fork();
  if (child == 0) _exit(open("own.txt", O_WRONLY | O_CREAT, 0666) != STDOUT_FILENO);
  return !succeeded(child);
}

static int daemonizes(void) {
  if (daemon(1, 1) != 0) return 1;
  quick_exit(malloc(2 * kM) == NULL);
}

static void leave(int signal) {
  exit(signal - SIGALRM);  // NOLINT(bugprone-signal-handler): programs do.
}

static int exits_in_handler(void) {
  signal(SIGALRM, leave);
  ualarm(20000, 0);
  churn(INT_MAX);
  return 1;
}

static int loads_plugin(void) {
  int (*const calls_its_own)(void) = dlsym(dlopen("./plugin.so", RTLD_NOW), "calls_its_own");
  return !calls_its_own();
}

int main(int argc, char** argv) {
  const struct {
    const char* name;
    int (*run)(void);
  } modes[] = {
      {"family", family},       {"mixed", mixed},        {"threads", threads},
      {"forks", forks},         {"clone", bare_clone},   {"killed", killed_after_failed_execs},
      {"closes", closes},       {"daemon", daemonizes},  {"handler", exits_in_handler},
      {"plugin", loads_plugin}, {"redirects", redirects}};
  for (size_t i = 0; argc == 2 && i < sizeof modes / sizeof *modes; ++i) {
    if (strcmp(argv[1], modes[i].name) == 0) return modes[i].run();
  }
  return execs(argv[0]);
}
