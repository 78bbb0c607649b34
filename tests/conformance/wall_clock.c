/* For LD_PRELOAD: puts one process's wall clock a day forward while the file $DAY_AHEAD exists. */

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time)
{
	const char *file = getenv("DAY_AHEAD");
	int result = syscall(SYS_clock_gettime, clock, time), error = errno;

	if (result == 0 && clock == CLOCK_REALTIME && file && access(file, F_OK) == 0)
		time->tv_sec += 24 * 60 * 60;
	errno = error;
	return result;
}
