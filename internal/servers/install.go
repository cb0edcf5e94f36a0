// Package servers installs and runs throwaway servers on loopback, for tests,
// examples and benchmarks.
package servers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// ErrUnavailable means that a server is not on this machine, and cannot be installed.
var ErrUnavailable = errors.New("not available")

// Install returns the prefix of a conda-forge package, given as name=version.
// The first call installs it in the user's cache directory.
func Install(ctx context.Context, spec string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%s is %w: %w", spec, ErrUnavailable, err)
	}
	return installIn(ctx, cache, spec)
}

func installIn(ctx context.Context, cache, spec string) (string, error) {
	if err := checkSystem(); err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, "warren", strings.ReplaceAll(spec, "=", "-"))
	if err := os.MkdirAll(filepath.Dir(prefix), 0o755); err != nil {
		return "", err
	}
	lock, err := os.Create(prefix + ".lock") // test packages run side by side
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := lockFile(lock); err != nil {
		return "", err
	}
	done := filepath.Join(prefix, ".installed")
	if _, err := os.Stat(done); err == nil {
		return prefix, nil
	}
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		if installer, err := exec.LookPath(name); err == nil {
			fmt.Fprintf(os.Stderr, "installing %s from conda-forge in %s\n", spec, prefix)
			if err := os.RemoveAll(prefix); err != nil {
				return "", err
			}
			out, err := exec.CommandContext(ctx, installer, "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", spec).CombinedOutput()
			if ctx.Err() != nil {
				return "", ctx.Err()
			} else if err != nil {
				return "", fmt.Errorf("%s is %w: %s could not install it: %w\n%s", spec, ErrUnavailable, name, err, out)
			}
			return prefix, os.WriteFile(done, nil, 0o644)
		}
	}
	return "", fmt.Errorf("%s is %w: installing it takes micromamba, mamba or conda on the PATH", spec, ErrUnavailable)
}

// FreePort returns a loopback port that nothing listens on. It lies below the
// range of outgoing connections, so it is still free when a server restarts.
func FreePort() int {
	for {
		port := 12000 + rand.IntN(18000)
		if l, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			_ = l.Close()
			return port
		}
	}
}
