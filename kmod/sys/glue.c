// SPDX-License-Identifier: GPL-2.0-only
/* Kernel calls and fields that the Rust bindings do not reach. */

#include <crypto/sha2.h>
#include <linux/delay.h>
#include <linux/etherdevice.h>
#include <linux/hrtimer.h>
#include <linux/if_arp.h>
#include <linux/mm.h>
#include <linux/nsproxy.h>
#include <linux/random.h>
#include <linux/reboot.h>
#include <linux/suspend.h>
#include <linux/time_namespace.h>
#include <linux/watchdog.h>
#include <net/net_namespace.h>
#include <net/sock.h>

#include "hidra_kernel.h"

/* They are in exports.rs. Rust has no way to export a symbol from a module. */
EXPORT_SYMBOL_GPL(hidra_attach);
EXPORT_SYMBOL_GPL(hidra_detach);
EXPORT_SYMBOL_GPL(hidra_read_status_2);
EXPORT_SYMBOL_GPL(hidra_may_serve);
EXPORT_SYMBOL_GPL(hidra_register_step);
EXPORT_SYMBOL_GPL(hidra_complete_step);
EXPORT_SYMBOL_GPL(hidra_drop_step);

/* interface.rs has its twin. */
struct hidra_interface {
	int index;
	u32 master;
	u32 mtu;
	char name[16];
	u8 address[ETH_ALEN];
	bool is_up;
	bool is_stacked;
	bool is_hardware;
};

struct net *hidra_net_get_current(void);
struct net *hidra_net_get(struct net *net);
void hidra_net_put(struct net *net);
int hidra_net_watch(void (*on_exit)(struct net *net));
void hidra_net_unwatch(void);
bool hidra_interface_of(struct net_device *dev, struct hidra_interface *interface);
bool hidra_interface_at(struct net *net, int index, struct hidra_interface *interface);
struct net_device *hidra_notified_device(void *info);
struct net_device *hidra_next_device(struct net_device *neighbour, struct net_device *previous);
struct sk_buff *hidra_spare_frame_new(size_t capacity);
void hidra_spare_frame_free(struct sk_buff *skb);
void hidra_spare_frame_send(struct sk_buff *skb, struct socket *socket,
			    const struct sockaddr_ll *to, const u8 *bytes, size_t length);
void hidra_sock_set_up(struct socket *socket, int receive_bytes, int send_bytes, u32 priority,
		       void (*on_frame)(struct sock *sk), void *context);
void *hidra_sock_context(struct sock *sk);
void *hidra_page_address(struct page *page);
bool hidra_file_is_plain(struct file *file);
bool hidra_file_is_device(struct file *file);
int hidra_watchdog_driver(struct file *file, void __user *info);
int hidra_watchdog_timeout(struct file *file, void __user *seconds);
int hidra_watchdog_feed(struct file *file);
struct hrtimer *hidra_reset_timer_new(void);
void hidra_reset_timer_set(struct hrtimer *timer, u64 nanoseconds);
void hidra_reset_timer_free(struct hrtimer *timer);
bool hidra_pin_module(void);
int hidra_watch_sleep(struct notifier_block *block);
int hidra_unwatch_sleep(struct notifier_block *block);
int hidra_watch_reverts(struct notifier_block *block);
int hidra_unwatch_reverts(struct notifier_block *block);
bool hidra_is_sleep(unsigned long event);
u64 hidra_steady_ns(void);
u64 hidra_steady_fast_ns(void);
u64 hidra_boottime_offset(void);
unsigned int hidra_online_cpus(void);
void hidra_pause_ms(unsigned int milliseconds);
void hidra_hmac_update(struct hmac_sha256_ctx *context, const u8 *data, size_t length);
void hidra_wipe(u8 *secret, size_t length);
void hidra_call_handler(hidra_handler *handler, struct hidra_client *client,
			const struct hidra_event *event, void *context);

struct net *hidra_net_get_current(void)
{
	return get_net(current->nsproxy->net_ns);
}

struct net *hidra_net_get(struct net *net)
{
	return get_net(net);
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

bool hidra_interface_of(struct net_device *dev, struct hidra_interface *interface)
{
	struct net_device *master;

	if (!dev || dev->type != ARPHRD_ETHER)
		return false;
	guard(rcu)();
	/* A VRF is a master too, but takes no frames away. */
	master = netif_is_l3_slave(dev) ? NULL : netdev_master_upper_dev_get_rcu(dev);
	interface->master = master ? master->ifindex : 0;
	interface->index = dev->ifindex;
	interface->mtu = READ_ONCE(dev->mtu);
	strscpy_pad(interface->name, dev->name);
	memcpy(interface->address, dev->dev_addr, ETH_ALEN);
	interface->is_up = READ_ONCE(dev->flags) & IFF_UP;
	interface->is_stacked = !list_empty(&dev->adj_list.lower);
	interface->is_hardware = dev->dev.parent;
	return true;
}

bool hidra_interface_at(struct net *net, int index, struct hidra_interface *interface)
{
	guard(rcu)();
	return hidra_interface_of(dev_get_by_index_rcu(net, index), interface);
}

const unsigned long HIDRA_NETDEV_UNREGISTER = NETDEV_UNREGISTER;

struct net_device *hidra_notified_device(void *info)
{
	return netdev_notifier_info_to_dev(info);
}

struct net_device *hidra_next_device(struct net_device *neighbour, struct net_device *previous)
{
	return previous ? next_net_device(previous) : first_net_device(dev_net(neighbour));
}

/* Room for what a driver puts before a frame, whichever NIC is in use by then. */
#define SPARE_HEADROOM 256

struct sk_buff *hidra_spare_frame_new(size_t capacity)
{
	struct sk_buff *skb = alloc_skb(SPARE_HEADROOM + capacity, GFP_KERNEL | __GFP_NOWARN);

	if (skb)
		skb_reserve(skb, SPARE_HEADROOM);
	return skb;
}

void hidra_spare_frame_free(struct sk_buff *skb)
{
	consume_skb(skb);
}

/* Calls the driver as netpoll does, which is how netconsole gets a panic's messages out. */
void hidra_spare_frame_send(struct sk_buff *skb, struct socket *socket,
			    const struct sockaddr_ll *to, const u8 *bytes, size_t length)
{
	struct net_device *dev;
	struct netdev_queue *queue;

	guard(rcu)();
	dev = dev_get_by_index_rcu(sock_net(socket->sk), to->sll_ifindex);
	/* The driver must work with interrupts off, and leave its locking to the queue. */
	if (!dev || !dev->dev.parent || !list_empty(&dev->adj_list.lower) || dev->lltx ||
	    (dev->priv_flags & IFF_DISABLE_NETPOLL) || LL_RESERVED_SPACE(dev) > SPARE_HEADROOM)
		return;
	if (!netif_running(dev) || !netif_device_present(dev) || !netif_carrier_ok(dev))
		return;
	skb->dev = dev;
	skb->protocol = to->sll_protocol;
	skb_reset_network_header(skb);
	skb_put_data(skb, bytes, length);
	eth_header(skb, dev, ntohs(skb->protocol), to->sll_addr, NULL, length);
	skb_reset_mac_header(skb);
	queue = netdev_get_tx_queue(dev, 0);
	if (!__netif_tx_trylock(queue))
		return;
	if (!netif_xmit_frozen_or_drv_stopped(queue))
		netdev_start_xmit(skb, dev, queue, false);
	__netif_tx_unlock(queue);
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

bool hidra_file_is_device(struct file *file)
{
	return S_ISCHR(file_inode(file)->i_mode) && file->f_op->unlocked_ioctl;
}

int hidra_watchdog_driver(struct file *file, void __user *info)
{
	return file->f_op->unlocked_ioctl(file, WDIOC_GETSUPPORT, (unsigned long)info);
}

int hidra_watchdog_timeout(struct file *file, void __user *seconds)
{
	return file->f_op->unlocked_ioctl(file, WDIOC_GETTIMEOUT, (unsigned long)seconds);
}

int hidra_watchdog_feed(struct file *file)
{
	return file->f_op->unlocked_ioctl(file, WDIOC_KEEPALIVE, 0);
}

static enum hrtimer_restart reset_now(struct hrtimer *timer)
{
	pr_emerg("hidra: the watchdog is overdue, so the machine is reset without it\n");
	emergency_restart();
	return HRTIMER_NORESTART;
}

struct hrtimer *hidra_reset_timer_new(void)
{
	struct hrtimer *timer = kmalloc(sizeof(*timer), GFP_KERNEL | __GFP_NOWARN);

	if (timer)
		hrtimer_setup(timer, reset_now, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
	return timer;
}

void hidra_reset_timer_set(struct hrtimer *timer, u64 nanoseconds)
{
	hrtimer_start(timer, ns_to_ktime(nanoseconds), HRTIMER_MODE_REL_HARD);
}

void hidra_reset_timer_free(struct hrtimer *timer)
{
	hrtimer_cancel(timer);
	kfree(timer);
}

bool hidra_pin_module(void)
{
	return try_module_get(THIS_MODULE);
}

/* These four do nothing in a kernel that cannot sleep, or knows no generation ids. */
int hidra_watch_sleep(struct notifier_block *block)
{
	return register_pm_notifier(block);
}

int hidra_unwatch_sleep(struct notifier_block *block)
{
	return unregister_pm_notifier(block);
}

int hidra_watch_reverts(struct notifier_block *block)
{
	return register_random_vmfork_notifier(block);
}

int hidra_unwatch_reverts(struct notifier_block *block)
{
	return unregister_random_vmfork_notifier(block);
}

/* Each other event ends one of these. */
bool hidra_is_sleep(unsigned long event)
{
	return event == PM_HIBERNATION_PREPARE || event == PM_SUSPEND_PREPARE ||
	       event == PM_RESTORE_PREPARE;
}

u64 hidra_steady_ns(void)
{
	return ktime_to_ns(ktime_mono_to_any(ktime_get_raw(), TK_OFFS_BOOT));
}

u64 hidra_steady_fast_ns(void)
{
	u64 monotonic = ktime_get_mono_fast_ns();

	return ktime_get_boot_fast_ns() - monotonic + ktime_get_raw_fast_ns();
}

u64 hidra_boottime_offset(void)
{
	return timens_add_boottime_ns(0);
}

unsigned int hidra_online_cpus(void)
{
	return num_online_cpus();
}

void hidra_pause_ms(unsigned int milliseconds)
{
	mdelay(milliseconds);
}

void hidra_hmac_update(struct hmac_sha256_ctx *context, const u8 *data, size_t length)
{
	hmac_sha256_update(context, data, length);
}

void hidra_wipe(u8 *secret, size_t length)
{
	memzero_explicit(secret, length);
}

/* With control-flow integrity, only C can make this call with the type that the handler has. */
void hidra_call_handler(hidra_handler *handler, struct hidra_client *client,
			const struct hidra_event *event, void *context)
{
	handler(client, event, context);
}
