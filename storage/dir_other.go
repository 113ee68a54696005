//go:build !(darwin || dragonfly || freebsd || illumos || linux || netbsd || openbsd || windows)

package storage

import (
	"errors"
	"os"
)

// This system has no lock that Dir can use, so a folder can only be read.

const readersLock = false

func tryLock(*os.File) (bool, error)   { return false, errors.ErrUnsupported }
func unlock(*os.File)                  {}
func replaceFile(string, string) error { return errors.ErrUnsupported }
func syncDir(string) error             { return nil }
