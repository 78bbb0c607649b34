/*
 * Usage: blocked HOW ROUNDS. Takes a port away from under threads that send and receive on it.
 * It runs on node 2, while service 7 on node 1 returns every message and service 9 never reads.
 *
 * HOW is "port-close" or "close". With "wait" it prints "blocked", and leaves that to others.
 * Even rounds wait until the threads sleep. Odd rounds strike while they are still on their way.
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>

#include "port.h"

#define MESSAGE_BYTES 20000
#define THREADS 4

struct worker {
	pthread_t thread;
	int port;
	bool sends;
	uint32_t service;
	atomic_int tid;
	/* The errno that ended it. */
	atomic_int error;
};

static void *work(void *argument)
{
	struct worker *self = argument;
	uint64_t buffer[(sizeof(struct hidra_delivery) + MESSAGE_BYTES) / 8] = { 0 };
	struct hidra_outgoing message = { { 1, 0, self->service }, MESSAGE_BYTES, (uintptr_t)buffer };

	self->tid = gettid();
	while ((self->sends ? send_many(self->port, &message, 1, HIDRA_FOREVER) :
			      receive_one(self->port, buffer, sizeof(buffer), HIDRA_FOREVER)) >= 0)
		;
	self->error = errno;
	return NULL;
}

/* The file says "running" unless the thread sleeps. */
static bool sleeps_in_ioctl(const struct worker *worker)
{
	char path[64], text[16] = "";
	int file;

	if (!worker->tid)
		return false;
	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", worker->tid);
	WORKS(file = open(path, O_RDONLY));
	WORKS(read(file, text, sizeof(text) - 1));
	WORKS(close(file));
	return atoi(text) == SYS_ioctl;
}

static uint64_t messages_sent(int device)
{
	struct hidra_counters counters = { 0 };

	WORKS(ioctl(device, HIDRA_IOC_COUNTERS, &counters));
	return counters.messages_sent;
}

static void await_sleep(struct worker *workers, uint64_t sent_before)
{
	for (int i = 0; i < THREADS; i++)
		while (messages_sent(workers->port) == sent_before || !sleeps_in_ioctl(&workers[i]))
			usleep(1000);
}

static void interrupted(int)
{
}

/* A request holds the file, so it outlasts close() until a signal ends it. */
static void interrupt(struct worker *worker)
{
	while (!worker->error) {
		pthread_kill(worker->thread, SIGUSR1);
		usleep(1000);
	}
	CHECK(worker->error == EINTR || worker->error == EBADF);
}

static void play(const char *how, bool is_racing)
{
	struct worker workers[THREADS] = { 0 };
	int port = open_port(0, NULL);
	uint64_t sent_before = messages_sent(port);

	for (int i = 0; i < THREADS; i++) {
		workers[i].port = port;
		workers[i].sends = i % 2;
		workers[i].service = is_racing ? 7 : 9;
		CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
	}
	if (is_racing)
		usleep(rand() % 30000);
	else
		await_sleep(workers, sent_before);

	bool closes_file = !strcmp(how, "close");
	if (closes_file)
		WORKS(close(port));
	else if (!strcmp(how, "port-close"))
		WORKS(close_port(port));
	else
		WORKS(dprintf(STDOUT_FILENO, "blocked\n"));

	for (int i = 0; i < THREADS; i++) {
		if (closes_file)
			interrupt(&workers[i]);
		CHECK(pthread_join(workers[i].thread, NULL) == 0);
		errno = workers[i].error;
		CHECK(closes_file || errno == ESHUTDOWN);
	}
	if (!closes_file)
		WORKS(close(port));
}

int main(int argc, char **argv)
{
	CHECK(argc == 3);
	WORKS(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = interrupted }, NULL));
	for (int round = 0; round < atoi(argv[2]); round++)
		play(argv[1], round % 2);
	return 0;
}
