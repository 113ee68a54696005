package program

import (
	"cmp"
	"os"
	"path/filepath"
)

// GnuPGKeyring returns the file of the user's public keys, in its older format if that is there.
func GnuPGKeyring() string {
	home, _ := os.UserHomeDir() // without one the path is not found, which is reported
	dir := cmp.Or(os.Getenv("GNUPGHOME"), filepath.Join(cmp.Or(home, string(filepath.Separator)), ".gnupg"))
	if _, err := os.Stat(filepath.Join(dir, "pubring.gpg")); err == nil {
		return filepath.Join(dir, "pubring.gpg")
	}
	return filepath.Join(dir, "pubring.kbx")
}
