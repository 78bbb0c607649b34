//! The user's terminal, while it is lent to a guest's shell.

use std::io::{self, IsTerminal};

use hidra_lab::protocol::Terminal;
use nix::libc;
use nix::pty::Winsize;
use nix::sys::termios::{cfmakeraw, tcgetattr, tcsetattr, SetArg, Termios};

nix::ioctl_read_bad!(window_size, libc::TIOCGWINSZ, Winsize);

/// The size of the terminal on standard input, or 24 by 80 if there is none.
pub fn size() -> Terminal {
    let mut size = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: `size` is what TIOCGWINSZ fills in, and a failure leaves it alone.
    let _ = unsafe { window_size(libc::STDIN_FILENO, &mut size) };
    Terminal { rows: size.ws_row, columns: size.ws_col }
}

/// Passes every key through, until dropped.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> nix::Result<Option<Self>> {
        if !io::stdin().is_terminal() {
            return Ok(None);
        }
        let original = tcgetattr(io::stdin())?;
        let mut raw = original.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw)?;
        Ok(Some(Self(original)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}
