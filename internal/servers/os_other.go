//go:build !unix

package servers

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// checkSystem keeps any server from being installed or started, so the functions
// below it are never reached. Ending a server for certain takes process groups.
func checkSystem() error {
	return fmt.Errorf("a throwaway server is %w: it needs Linux, macOS or WSL", ErrUnavailable)
}

func lockFile(*os.File) error  { return checkSystem() }
func kill(int, syscall.Signal) {}
func joinGroup(*exec.Cmd, int) {}
func runAs(*exec.Cmd, uint32)  {}

// No server runs here, so none is ever frozen.
const sigStop, sigContinue = syscall.Signal(0), syscall.Signal(0)
