package testservers

import (
	"context"
	"crypto/md5"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pkg/errors"

	"github.com/davit/davit/internal/testcluster/programs"
)

const (
	seaweedVersion  = "4.18"
	seaweedReleases = "https://github.com/seaweedfs/seaweedfs/releases/download/"
)

func postgresSpec() programs.Spec {
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	homebrew, _ := filepath.Glob("/opt/homebrew/opt/postgresql*/bin")
	dirs := slices.Concat(debian, homebrew)
	slices.Reverse(dirs) // newest first
	if path, err := exec.LookPath("postgres"); err == nil {
		dirs = slices.Insert(dirs, 0, filepath.Dir(path))
	}
	return programs.Spec{
		Name:     "postgresql",
		Programs: []string{"postgres", "initdb"},
		Dirs:     dirs,
		Conda:    []string{"postgresql"},
		Fix:      "Install PostgreSQL (sudo apt-get install postgresql), or put micromamba on PATH.",
	}
}

// findPostgres falls back on the system's package manager, since PostgreSQL's makers publish no plain builds.
func findPostgres(ctx context.Context) (programs.Paths, error) {
	paths, err := programs.Find(ctx, postgresSpec())
	if err == nil || onPath("micromamba") {
		return paths, err
	}
	var steps [][]string
	switch {
	case onPath("apt-get") && os.Geteuid() == 0:
		steps = [][]string{{"apt-get", "update"}, {"apt-get", "-o", "DPkg::Lock::Timeout=600", "install", "-y", "postgresql"}}
	case onPath("brew"):
		steps = [][]string{{"brew", "install", "postgresql@17"}}
	}
	for _, step := range steps {
		cmd := exec.CommandContext(ctx, step[0], step[1:]...)
		cmd.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
		if out, stepErr := cmd.CombinedOutput(); stepErr != nil {
			return nil, errors.Wrapf(err, "%s: %v\n%s", strings.Join(step, " "), stepErr, out)
		}
	}
	return programs.Find(ctx, postgresSpec())
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func findSeaweed(ctx context.Context, releases string) (programs.Paths, error) {
	var downloadErr error
	paths, err := programs.Find(ctx, programs.Spec{
		Name:     "seaweedfs-" + seaweedVersion,
		Programs: []string{"weed"},
		UsePATH:  true,
		Conda:    []string{"seaweedfs=" + seaweedVersion},
		Downloads: func(goos, goarch string) []programs.Download {
			d := programs.Download{URL: fmt.Sprintf("%s%s/%s_%s.tar.gz", releases, seaweedVersion, goos, goarch)}
			if d.SHA256, downloadErr = sha256ByMD5(ctx, d.URL); downloadErr != nil {
				return nil
			}
			return []programs.Download{d}
		},
		Fix: "Put weed " + seaweedVersion + " or micromamba on PATH, or allow downloads from github.com.",
	})
	if downloadErr != nil {
		err = errors.Wrap(err, downloadErr.Error())
	}
	return paths, err
}

// sha256ByMD5 returns the SHA-256 of a file that matches the MD5 published beside it, which is all that
// SeaweedFS's releases offer.
func sha256ByMD5(ctx context.Context, url string) (string, error) {
	var published strings.Builder
	if err := download(ctx, url+".md5", &published); err != nil {
		return "", err
	}
	weak, strong := md5.New(), sha256.New()
	if err := download(ctx, url, io.MultiWriter(weak, strong)); err != nil {
		return "", err
	}
	if !strings.HasPrefix(published.String(), fmt.Sprintf("%x", weak.Sum(nil))) {
		return "", errors.Errorf("%s does not match its checksum", url)
	}
	return fmt.Sprintf("%x", strong.Sum(nil)), nil
}

func download(ctx context.Context, url string, to io.Writer) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return errors.Errorf("%s answered %s", url, resp.Status)
	}
	_, err = io.Copy(to, resp.Body)
	return err
}
