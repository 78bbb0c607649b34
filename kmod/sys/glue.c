// SPDX-License-Identifier: GPL-2.0-only
/* Kernel calls and fields that the Rust bindings do not reach. */

#include <linux/etherdevice.h>
#include <linux/if_arp.h>
#include <linux/mm.h>
#include <linux/nsproxy.h>
#include <linux/time_namespace.h>
#include <net/net_namespace.h>
#include <net/sock.h>

struct net *hidra_net_get_current(void);
void hidra_net_put(struct net *net);
int hidra_net_watch(void (*on_exit)(struct net *net));
void hidra_net_unwatch(void);
bool hidra_ethernet_info(struct net *net, int ifindex, u8 *address, u32 *mtu);
void hidra_sock_set_up(struct socket *socket, int receive_bytes, int send_bytes, u32 priority,
		       void (*on_frame)(struct sock *sk), void *context);
void *hidra_sock_context(struct sock *sk);
void *hidra_page_address(struct page *page);
bool hidra_file_is_plain(struct file *file);
u64 hidra_boottime_offset(void);

struct net *hidra_net_get_current(void)
{
	return get_net(current->nsproxy->net_ns);
}

void hidra_net_put(struct net *net)
{
	put_net(net);
}

static struct pernet_operations pernet;

int hidra_net_watch(void (*on_exit)(struct net *net))
{
	/* Interfaces still work in pre_exit, so a goodbye gets out. */
	pernet.pre_exit = on_exit;
	return register_pernet_subsys(&pernet);
}

void hidra_net_unwatch(void)
{
	unregister_pernet_subsys(&pernet);
}

bool hidra_ethernet_info(struct net *net, int ifindex, u8 *address, u32 *mtu)
{
	struct net_device *dev;

	guard(rcu)();
	dev = dev_get_by_index_rcu(net, ifindex);
	if (!dev || dev->type != ARPHRD_ETHER)
		return false;
	memcpy(address, dev->dev_addr, ETH_ALEN);
	*mtu = READ_ONCE(dev->mtu);
	return true;
}

void hidra_sock_set_up(struct socket *socket, int receive_bytes, int send_bytes, u32 priority,
		       void (*on_frame)(struct sock *sk), void *context)
{
	struct sock *sk = socket->sk;

	sk->sk_rcvbuf = receive_bytes;
	sk->sk_sndbuf = send_bytes;
	sk->sk_priority = priority;
	/* Sending must not wait for memory to be reclaimed. */
	sk->sk_allocation = GFP_ATOMIC | __GFP_NOWARN;
	sk->sk_user_data = context;
	sk->sk_data_ready = on_frame;
}

void *hidra_sock_context(struct sock *sk)
{
	return sk->sk_user_data;
}

void *hidra_page_address(struct page *page)
{
	return page_address(page);
}

bool hidra_file_is_plain(struct file *file)
{
	return S_ISREG(file_inode(file)->i_mode) && (file->f_mode & FMODE_READ) &&
	       (file->f_mode & FMODE_WRITE) && !(file->f_flags & (O_APPEND | O_DIRECT));
}

u64 hidra_boottime_offset(void)
{
	return timens_add_boottime_ns(0);
}
