// Calls every kernel of a model in turn. linked.py lays out the pool, and defines the macros in capitals.
// Several threads may call it at once: each takes the parts of a step that are left, and waits for those under way.

typedef struct {
  long taken, done;
  long code;   // the kernel's distance from this function, or 0 for a copy
  long parts;  // for a copy, 1
  long bytes;  // of a copy
  long count;
  struct { long buffer, offset; } arguments[MOST];
} Step;

typedef struct {
  long threads, finished, count;
  int (*yield)(void);  // lets another thread have this core; set while there are several
  Step steps[];
} Pool;

#ifdef __x86_64__
#define PAUSE() __builtin_ia32_pause()
#else
#define PAUSE()
#endif

__attribute__((visibility("hidden"))) void linked(PARAMETERS) {
  char *buffers[] = {BUFFERS}, *a[MOST + 1];
  for (long i = 0; i <= MOST; i++) a[i] = 0;
  Pool *pool = (Pool *)buffers[0];
  Step *end = pool->steps + pool->count;
  for (Step *step = pool->steps; step < end; step++) {
    for (long i = 0; i < step->count; i++) a[i] = buffers[step->arguments[i].buffer] + step->arguments[i].offset;
    for (long part; (part = __atomic_fetch_add(&step->taken, 1, __ATOMIC_RELAXED)) < step->parts;) {
      a[step->count] = (char *)part;
      if (step->code) ((void (*)(TYPES))((char *)linked + step->code))(ARGUMENTS);
      else for (long i = 0; i < step->bytes; i++) a[0][i] = a[1][i];
      __atomic_fetch_add(&step->done, 1, __ATOMIC_RELEASE);
    }
    // A long wait means that the other thread has lost its core, perhaps to this one.
    for (long spins = 0; __atomic_load_n(&step->done, __ATOMIC_ACQUIRE) < step->parts; spins++)
      if (spins < 4000) PAUSE();
      else pool->yield();
  }
  if (__atomic_add_fetch(&pool->finished, 1, __ATOMIC_ACQ_REL) < pool->threads) return;
  // The last thread to leave makes the pool ready for the next run.
  for (Step *step = pool->steps; step < end; step++) step->taken = step->done = 0;
  pool->finished = 0;
}
