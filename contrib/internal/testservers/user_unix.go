//go:build unix

package testservers

import (
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/pkg/errors"
)

// serverUser returns nobody if this process is root's, and otherwise nil.
func serverUser() (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, errors.Wrap(err, "PostgreSQL does not run as root: run the tests as another user")
	}
	uid, err := strconv.Atoi(nobody.Uid)
	if err != nil {
		return nil, err
	}
	gid, err := strconv.Atoi(nobody.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, err
}

// unprivileged has cmd run as the server's user, in the process group of its own that a tether needs.
func unprivileged(cmd *exec.Cmd) error {
	who, err := serverUser()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: who}
	return err
}

// handOver gives a folder and all in it to the server's user.
func handOver(dir string) error {
	who, err := serverUser()
	if who == nil || err != nil {
		return err
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, int(who.Uid), int(who.Gid))
	})
}
