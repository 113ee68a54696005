package oci

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/davit/davit/contrib/internal/archive"
)

// Cache is a folder of downloads named by digest, which processes may share. The empty Cache keeps nothing.
// A cache that is damaged or cannot be written costs a download and is never an error.
type Cache string

func (c Cache) path(digest string) string {
	return filepath.Join(string(c), strings.Replace(digest, ":", "-", 1))
}

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// Get returns the content that has the digest, if it is there and intact.
func (c Cache) Get(digest string) ([]byte, bool) {
	if c == "" || !regexp.MustCompile(`^sha256:[0-9a-f]{64}$`).MatchString(digest) {
		return nil, false
	}
	f, err := os.Open(c.path(digest))
	if err != nil {
		return nil, false
	}
	defer func() { _ = f.Close() }()
	data, err := archive.ReadAll(f)
	return data, err == nil && digestOf(data) == digest
}

// Put keeps data under its SHA-256 digest.
func (c Cache) Put(data []byte) {
	if c == "" || os.MkdirAll(string(c), 0o700) != nil {
		return
	}
	f, err := os.CreateTemp(string(c), ".partial-*")
	if err != nil {
		return
	}
	_, err = f.Write(data)
	if f.Close() != nil || err != nil || os.Rename(f.Name(), c.path(digestOf(data))) != nil {
		_ = os.Remove(f.Name())
	}
}
