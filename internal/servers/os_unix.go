//go:build unix

package servers

import (
	"os"
	"os/exec"
	"syscall"
)

func checkSystem() error { return nil }

// lockFile waits for the only lock on f, which lasts until f is closed.
func lockFile(f *os.File) error { return syscall.Flock(int(f.Fd()), syscall.LOCK_EX) }

// kill signals a process, or with a negative pid its group.
func kill(pid int, sig syscall.Signal) { _ = syscall.Kill(pid, sig) }

// joinGroup has cmd start in the group of the process leader, or with 0 in a new one.
func joinGroup(cmd *exec.Cmd, leader int) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Pgid = true, leader
}

func runAs(cmd *exec.Cmd, user uint32) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user}}
}

const sigStop, sigContinue = syscall.SIGSTOP, syscall.SIGCONT
