// Preloaded, it hands every sync to a function that the process sets, in place of the disk.
#include <stddef.h>

void (*on_sync)(int descriptor, int is_whole_disk) = NULL;

static int hand_over(int descriptor, int is_whole_disk) {
  if (on_sync) on_sync(descriptor, is_whole_disk);
  return 0;
}

int fsync(int descriptor) { return hand_over(descriptor, 0); }
int fdatasync(int descriptor) { return hand_over(descriptor, 0); }
int syncfs(int descriptor) { return hand_over(descriptor, 1); }
