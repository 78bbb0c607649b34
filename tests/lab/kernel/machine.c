// SPDX-License-Identifier: GPL-2.0-only
/*
 * Has the clock, a reboot and a panic behave as on the lab's QEMU guests. The linker sends each
 * call of a function F to __wrap_F.
 */

#include <linux/moduleparam.h>
#include <linux/notifier.h>
#include <linux/panic_notifier.h>
#include <linux/sched/task_stack.h>
#include <linux/stacktrace.h>
#include <asm/stacktrace.h>
#include <smp.h>

#include "lab.h"

static int controls_fd = -1;
core_param(lab_controls, controls_fd, int, 0);

static struct lab_controls unshared;
struct lab_controls *lab_controls = &unshared;

long long __real_os_nsecs(void);
long long __wrap_os_nsecs(void);
void __real_os_local_ipi_enable(void), __real_os_local_ipi_disable(void);
void __wrap_os_local_ipi_enable(void), __wrap_os_local_ipi_disable(void);
void __real_smp_send_stop(void);
void __wrap_smp_send_stop(void);
void __wrap_machine_restart(char *command);
void __wrap_save_stack_trace(struct stack_trace *trace);

long long __wrap_os_nsecs(void)
{
	long long frozen, now;

	/* A freeze may fall between the two readings. */
	do {
		frozen = READ_ONCE(lab_controls->frozen_ns);
		now = __real_os_nsecs();
	} while (frozen != READ_ONCE(lab_controls->frozen_ns));
	return now - frozen;
}

/* Each is a system call whenever interrupts go on or off, and a lone processor needs neither. */
void __wrap_os_local_ipi_enable(void)
{
	if (uml_ncpus > 1)
		__real_os_local_ipi_enable();
}

void __wrap_os_local_ipi_disable(void)
{
	if (uml_ncpus > 1)
		__real_os_local_ipi_disable();
}

/* On x86 a panic waits for the other processors to stop, and the module's goodbye relies on that. */
void __wrap_smp_send_stop(void)
{
	long long deadline = __wrap_os_nsecs() + NSEC_PER_SEC;

	__real_smp_send_stop();
	while (num_online_cpus() > 1 && __wrap_os_nsecs() < deadline)
		cpu_relax();
}

/* A guest stays stopped until the lab starts it. */
void __wrap_machine_restart(char *command)
{
	lab_power_off();
}

/*
 * The kernel's own version searches the whole stack for addresses of code. That is too slow for the
 * heap's checks, which record a trace for each allocation.
 */
void __no_sanitize_address __wrap_save_stack_trace(struct stack_trace *trace)
{
	struct stack_frame *frame = __builtin_frame_address(0);
	void *last = (void *)ALIGN((unsigned long)frame, THREAD_SIZE) - sizeof(*frame);

	while (trace->nr_entries < trace->max_entries) {
		trace->entries[trace->nr_entries++] = frame->return_address;
		if (frame->next_frame <= frame || (void *)frame->next_frame > last)
			break;
		frame = frame->next_frame;
	}
}

static int __init machine_init(void)
{
	struct notifier_block *block = rcu_dereference_protected(panic_notifier_list.head, true);

	/* This one ends the process, so that no later notifier runs and panic=0 does not hang. */
	while (block && block->priority != INT_MAX - 1)
		block = rcu_dereference_protected(block->next, true);
	if (!block || atomic_notifier_chain_unregister(&panic_notifier_list, block))
		panic("lab: cannot find the panic notifier of User-Mode Linux");

	lab_controls = lab_map(controls_fd, sizeof(*lab_controls)) ?: &unshared;
	if (lab_controls == &unshared)
		panic("lab: lab_controls names no file to map");
	return 0;
}
core_initcall(machine_init);
