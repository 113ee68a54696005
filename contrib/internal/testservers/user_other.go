//go:build !unix

package testservers

import (
	"errors"
	"os/exec"
)

func unprivileged(*exec.Cmd) error { return errors.ErrUnsupported }
func handOver(string) error        { return errors.ErrUnsupported }
