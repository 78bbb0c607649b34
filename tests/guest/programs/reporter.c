/*
 * A command for `hidractl elect`, with a child and a detached grandchild that ignore SIGTERM.
 *
 * The observer appends the newest token that it knows of to /tmp/tokens. Each of the three
 * processes says on /tmp/reports that it has started, and answers each token that it reads there.
 */
#include <inttypes.h>
#include <signal.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "check.h"

/* A successor that does not wait for a clean stop has this long to be caught. */
#define LINGER_US 300000

static void leave(int)
{
	_exit(0);
}

static void linger(int)
{
	ualarm(LINGER_US, 0);
}

static uint64_t newest_token(int tokens)
{
	uint64_t token;
	struct stat file;

	WORKS(fstat(tokens, &file));
	CHECK(pread(tokens, &token, sizeof(token), (file.st_size / sizeof(token) - 1) * sizeof(token)) ==
	      sizeof(token));
	return token;
}

static _Noreturn void answer(const char *role)
{
	char pid[16] = "", change[sizeof(struct inotify_event)];
	const char *token = getenv("HIDRA_TOKEN");
	int changes, reports, tokens;

	CHECK(token);
	/* Unlike getpid, this gives the id outside the command's namespace. */
	WORKS(readlink("/proc/self", pid, sizeof(pid) - 1));
	WORKS(reports = open("/tmp/reports", O_RDWR));
	WORKS(tokens = open("/tmp/tokens", O_RDONLY));
	WORKS(changes = inotify_init());
	WORKS(inotify_add_watch(changes, "/tmp/tokens", IN_MODIFY));
	for (;;) {
		WORKS(dprintf(reports, "%s %s %s %" PRIu64 "\n", token, role, pid,
			      newest_token(tokens)));
		WORKS(read(changes, change, sizeof(change)));
	}
}

int main(void)
{
	signal(SIGTERM, SIG_IGN);
	if (fork() == 0) {
		if (fork() == 0) {
			WORKS(setsid());
			answer("grandchild");
		}
		answer("child");
	}
	signal(SIGALRM, leave);
	signal(SIGTERM, linger);
	answer("command");
}
