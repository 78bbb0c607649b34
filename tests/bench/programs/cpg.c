/* A client of Corosync's process groups. It prints the group's size whenever that changes. */
#include <corosync/cpg.h>
#include <stdio.h>
#include <unistd.h>

static void changed(cpg_handle_t handle, const struct cpg_name *group,
		    const struct cpg_address *members, size_t member_count,
		    const struct cpg_address *left, size_t left_count,
		    const struct cpg_address *joined, size_t joined_count)
{
	printf("%zu\n", member_count);
}

int main(void)
{
	cpg_callbacks_t callbacks = { .cpg_confchg_fn = changed };
	struct cpg_name group = { .length = 5, .value = "bench" };
	cpg_handle_t handle;

	setlinebuf(stdout);
	/* Both fail until Corosync has started. */
	while (cpg_initialize(&handle, &callbacks) != CS_OK)
		usleep(100000);
	while (cpg_join(handle, &group) != CS_OK)
		usleep(100000);
	return cpg_dispatch(handle, CS_DISPATCH_BLOCKING) != CS_OK;
}
