/* Counts one API call. It runs on entry only, so return addresses stay as they are and exceptions unwind. */
#include <gum/guminterceptor.h>

#define THREADS 1024

typedef struct { gsize start, end; } Range;

typedef struct {
  volatile gint *count; /* shared by the hooks of one name */
  gsize family;         /* shared by names that differ only in A, W or Ex */
  Range *inner;         /* code whose calls are Windows' own doing; ends with an empty range */
} Hook;

typedef struct { Hook *hook; gsize stack, caller; } Entry;

extern Entry last_entries[THREADS];
extern int exiting;

void
on_enter (GumInvocationContext *call)
{
  Hook *hook = gum_invocation_context_get_listener_function_data (call);
#if GLIB_SIZEOF_VOID_P == 8
  gsize stack = call->cpu_context->rsp;
#else
  gsize stack = call->cpu_context->esp;
#endif
  gsize caller = *(gsize *) stack;
  Entry *last = &last_entries[gum_invocation_context_get_thread_id (call) / 4 % THREADS];
  Range *range;

  if (exiting)
    return;
  for (range = hook->inner; range->end != 0; range++)
    if (caller >= range->start && caller < range->end)
      return;

  /* A call that is handed on by a jump, as from kernel32 to kernelbase, arrives again with the same frame. */
  if (last->stack == stack && last->caller == caller && last->hook != hook && last->hook->family == hook->family)
    return;
  last->hook = hook;
  last->stack = stack;
  last->caller = caller;
  g_atomic_int_add (hook->count, 1);
}
