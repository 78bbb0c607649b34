/* Usage: hog ordinary | real-time | memory FILE. Says "hogging", and goes on until it is killed. */
#include <sched.h>
#include <sys/sysinfo.h>
#include <time.h>

#include "check.h"

/* The highest that stays below the kernel's interrupt threads. */
#define REAL_TIME_PRIORITY 49
/* Each burst lasts many leases. Between them the lab's agent, which is below it, gets to answer. */
#define BURST_SECONDS 3
#define REST_SECONDS 1

#define MIB (1L << 20)
/* Left for the page cache and the other programs, so that the OOM killer stays out of it. */
#define SPARED_BYTES (96 * MIB)

static double seconds(void)
{
	struct timespec now;

	WORKS(clock_gettime(CLOCK_MONOTONIC, &now));
	return now.tv_sec + now.tv_nsec / 1e9;
}

static void announce(void)
{
	puts("hogging");
	fflush(stdout);
}

static void spin(int rest_seconds)
{
	announce();
	for (;;) {
		for (double end = seconds() + BURST_SECONDS; seconds() < end;)
			for (volatile int i = 0; i < 100000; i++)
				;
		sleep(rest_seconds);
	}
}

/* Pins most of the memory and reads a sparse file through the rest, so that reclaim never ends. */
static void exhaust_memory(const char *path)
{
	static char buffer[MIB];
	struct sysinfo machine;
	long ballast;
	int file;

	WORKS(sysinfo(&machine));
	CHECK((ballast = machine.freeram * machine.mem_unit - SPARED_BYTES) > 0);
	CHECK(mmap(NULL, ballast, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED);
	WORKS(file = open(path, O_RDWR | O_CREAT, 0600));
	WORKS(unlink(path));
	WORKS(ftruncate(file, 4 * SPARED_BYTES));
	for (off_t at = 0;; at += MIB) {
		CHECK(pread(file, buffer, MIB, at % (4 * SPARED_BYTES)) == MIB);
		if (at == SPARED_BYTES)
			announce();
	}
}

int main(int argc, char **argv)
{
	struct sched_param priority = { .sched_priority = REAL_TIME_PRIORITY };

	CHECK(argc >= 2);
	if (!strcmp(argv[1], "ordinary"))
		spin(0);
	if (!strcmp(argv[1], "real-time")) {
		WORKS(sched_setscheduler(0, SCHED_FIFO, &priority));
		spin(REST_SECONDS);
	}
	CHECK(!strcmp(argv[1], "memory") && argc == 3);
	exhaust_memory(argv[2]);
}
