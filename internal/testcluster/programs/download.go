package programs

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pkg/errors"
)

// Download is one file from a program's makers: the program itself, or a .tar.gz that holds programs at any depth.
type Download struct {
	URL string
	// SHA256 is the file's checksum in hexadecimal. If it is empty, ChecksumURL is asked.
	SHA256 string
	// ChecksumURL serves the checksum alone, or lines in sha256sum's format.
	ChecksumURL string
	// Program is the name to give a file that is no archive. The default is the URL's last element.
	Program string
}

func (d Download) fetch(ctx context.Context, dir string, wanted []string) error {
	want, err := d.checksum(ctx)
	if err != nil {
		return errors.Wrap(err, "its checksum")
	}
	data, err := get(ctx, d.URL)
	if err != nil {
		return err
	}
	if got := fmt.Sprintf("%x", sha256.Sum256(data)); !strings.EqualFold(got, want) {
		return errors.Errorf("its checksum is %s, not %s", got, want)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if strings.HasSuffix(d.URL, ".tar.gz") {
		return extract(data, dir, wanted)
	}
	if d.Program == "" {
		d.Program = path.Base(d.URL)
	}
	return os.WriteFile(filepath.Join(dir, d.Program), data, 0o755)
}

func (d Download) checksum(ctx context.Context) (string, error) {
	if d.SHA256 != "" {
		return d.SHA256, nil
	}
	list, err := get(ctx, d.ChecksumURL)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(list)) {
		f := strings.Fields(line)
		if len(f) == 1 || len(f) == 2 && path.Base(strings.TrimPrefix(f[1], "*")) == path.Base(d.URL) {
			return f[0], nil
		}
	}
	return "", errors.Errorf("%s does not list it", d.ChecksumURL)
}

func get(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	req.Close = true // an idle connection would look like a leak to the test
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return nil, errors.Errorf("%s answered %s", url, resp.Status)
	}
	return io.ReadAll(resp.Body)
}

func extract(archive []byte, dir string, wanted []string) error {
	unzipped, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return err
	}
	for files := tar.NewReader(unzipped); ; {
		h, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		name := path.Base(h.Name)
		if h.Typeflag != tar.TypeReg || !slices.Contains(wanted, name) {
			continue
		}
		data, err := io.ReadAll(files)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o755); err != nil {
			return err
		}
	}
}
