package cli

import (
	"net/url"
	"path/filepath"
	"strings"

	"github.com/pkg/errors"

	"github.com/davit/davit/contrib/postgres"
	"github.com/davit/davit/contrib/s3"
	"github.com/davit/davit/storage"
)

// place is a storage as flags name it. Its location may hold a password, and is never printed.
type place struct {
	flag, location string
	keyFlag        string
	keyFiles       []string
}

// records is where the records are. The key is for each storage that a flag names, and for the default one only if
// none is named: an encrypted backup of a release that is in plain Secrets is the common case.
func (s *session) records() place {
	p := place{flag: "--storage", location: s.flags.storage, keyFlag: "--key-file"}
	if s.flags.storage != "" || s.flags.backupStorage == "" {
		p.keyFiles = s.flags.keyFiles
	}
	return p
}

func (s *session) backups() place {
	if s.flags.backupStorage == "" {
		return s.records()
	}
	return place{flag: "--backup-storage", location: s.flags.backupStorage, keyFlag: "--key-file", keyFiles: s.flags.keyFiles}
}

func (p place) inSecrets() bool {
	return p.location == "" || p.location == "secrets" || p.location == "secret"
}

func (p place) inCluster() bool {
	return p.inSecrets() || p.location == "configmaps" || p.location == "configmap"
}

func (s *session) warnIfExposed(what string, p place) {
	if !p.inSecrets() && len(p.keyFiles) == 0 {
		s.progress.Warn(what + " hold Secrets, and are stored outside Secrets without encryption: give " + p.keyFlag)
	}
}

// openStorage returns the driver for p, or nil for the client's default.
func (s *session) openStorage(p place) (storage.Driver, error) {
	if len(p.keyFiles) == 0 && p.location == "" {
		return s.storage, nil
	}
	cipher, err := readKeys(p.keyFiles)
	if err != nil {
		return nil, errors.WithMessage(err, p.keyFlag)
	}
	driver, err := s.openDriver(p)
	if err != nil || cipher == nil {
		return driver, errors.WithMessage(err, p.flag)
	}
	return storage.Encrypted(driver, cipher), nil
}

func (s *session) openDriver(p place) (storage.Driver, error) {
	ctx, cancel := s.bounded()
	defer cancel()
	switch scheme, _, _ := strings.Cut(p.location, "://"); {
	case p.location == "" && s.storage != nil:
		return s.storage, nil
	case p.inCluster():
		cluster, err := s.connect()
		if err != nil {
			return nil, err
		}
		// Without this first contact, a driver would retry a cluster that is not there until the timeout.
		if _, err := cluster.Discover(ctx); err != nil {
			return nil, err
		}
		if p.inSecrets() {
			return storage.Secrets(cluster.Typed()), nil
		}
		return storage.ConfigMaps(cluster.Typed()), nil
	case scheme == "file":
		return openDir(p.location)
	case scheme == "postgres", scheme == "postgresql":
		driver, err := postgres.Open(ctx, p.location)
		if err != nil {
			return nil, err
		}
		s.closers = append(s.closers, func() { _ = driver.Close() })
		return driver, nil
	case scheme == "s3":
		driver, err := s3.Open(ctx, p.location)
		if err != nil {
			return nil, err
		}
		s.closers = append(s.closers, func() { _ = driver.Close() })
		return driver, nil
	}
	return nil, errors.New("unknown storage: use secrets, configmaps, file:///DIR, postgres://USER@HOST/DATABASE or s3://BUCKET/PREFIX")
}

func openDir(location string) (storage.Driver, error) {
	u, err := url.Parse(location)
	if err != nil || (u.Host != "" && u.Host != "localhost") || u.User != nil || !strings.HasPrefix(u.Path, "/") || strings.ContainsAny(location, "?#") {
		return nil, errors.New("a folder is written file:///DIR, with an absolute path in which %, ? and # are percent-encoded")
	}
	path := u.Path
	if filepath.VolumeName(path[1:]) != "" { // file:///C:/records
		path = path[1:]
	}
	return storage.Dir(filepath.FromSlash(path)), nil
}
