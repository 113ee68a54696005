//go:build !unix

package programs

import (
	"os/exec"

	"github.com/pkg/errors"
)

var errNeedsUnix = errors.New("test servers need Linux or macOS; on Windows use WSL")

// NewTether fails on this system.
func NewTether() (*Tether, error) { return nil, errNeedsUnix }

// Launcher fails on this system.
func (*Tether) Launcher(string) (string, error) { return "", errNeedsUnix }

func ownGroup(*exec.Cmd) {}
