package helm

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/pkg/errors"

	"github.com/davit/davit/contrib/internal/oci"
)

func fromURL(ctx context.Context, location string, o options) (*loaded, error) {
	address, err := parseURL(location)
	if err != nil {
		return nil, err
	}
	data, err := download(ctx, address, address, o.access)
	if err != nil {
		return nil, err
	}
	return o.loadDownloaded(ctx, data, address, address)
}

// fromConfigured is fromRepository for a repository that Helm's configuration may know.
func fromConfigured(ctx context.Context, name string, o options) (*loaded, error) {
	o, closeIdle, err := o.configured()
	if err != nil {
		return nil, err
	}
	defer closeIdle()
	if strings.HasPrefix(o.repository, oci.Scheme) {
		return fromRegistry(ctx, strings.TrimSuffix(o.repository, "/")+"/"+name, o)
	}
	return fromRepository(ctx, name, o)
}

func fromRepository(ctx context.Context, name string, o options) (*loaded, error) {
	base, err := parseURL(o.repository)
	if err != nil {
		return nil, errors.Wrap(err, "repository")
	}
	indexURL := base.JoinPath("index.yaml")
	entry, err := findEntry(ctx, indexURL, name, o)
	if err != nil {
		return nil, errors.Wrapf(err, "repository %s", displayed(o.repository))
	}
	if strings.HasPrefix(entry.URLs[0], oci.Scheme) {
		// The credentials were given for the repository, not for a registry that it points to.
		o.access.Username, o.access.Password, o.version = "", "", entry.Version
		return fromRegistry(ctx, entry.URLs[0], o)
	}
	address, err := indexURL.Parse(entry.URLs[0])
	if err != nil {
		return nil, invalid(errors.Errorf("the index has a malformed URL for version %s", entry.Version))
	}
	if address.RawQuery == "" && sameOrigin(address, base) {
		address.RawQuery = base.RawQuery // some repositories take their token there
	}
	want := "sha256:" + strings.ToLower(strings.TrimPrefix(entry.Digest, "sha256:"))
	data, cached := o.downloads.cache.Get(want)
	if !cached {
		if data, err = download(ctx, address, base, o.access); err != nil {
			return nil, err
		}
	}
	digest := digestOf(data)
	if entry.Digest != "" && want != digest {
		return nil, errors.Errorf("version %s has digest %s, but the repository's index says %s", entry.Version, digest, want)
	}
	if !cached && want == digest {
		o.downloads.cache.Put(data)
	}
	chart, err := o.loadDownloaded(ctx, data, address, base)
	if err != nil {
		return nil, err
	}
	// Nobody signs the index, which may point to any archive that the same key has signed.
	if is := chart.root.Metadata; o.wanted() && (is.Name != name || is.Version != entry.Version) {
		return nil, invalid(errors.Errorf("the index gives %s %s for version %s", is.Name, is.Version, entry.Version))
	}
	return chart, nil
}

func findEntry(ctx context.Context, indexURL *url.URL, name string, o options) (indexEntry, error) {
	data, err := o.downloads.index(ctx, indexURL, o.access)
	if err != nil {
		return indexEntry{}, err
	}
	entries, err := parseIndex(data, name)
	if err != nil {
		return indexEntry{}, errors.Wrap(err, "index.yaml")
	}
	entries = slices.DeleteFunc(entries, func(e indexEntry) bool { return len(e.URLs) == 0 })
	if len(entries) == 0 {
		return indexEntry{}, errors.New("no chart of that name")
	}
	versions := make([]string, len(entries))
	for i, e := range entries {
		versions[i] = e.Version
	}
	version, err := o.pick(versions)
	if err != nil {
		return indexEntry{}, err
	}
	return entries[slices.Index(versions, version)], nil
}

func parseURL(text string) (*url.URL, error) {
	address, err := url.Parse(text)
	// A raw delimiter in a password would turn the rest of it into a host, which errors show.
	if err != nil || !isURL(text) || address.User != nil && strings.Contains(address.EscapedPath()+address.RawQuery+address.EscapedFragment(), "@") {
		// The parser's error would repeat a password.
		return nil, invalid(errors.New("not an http:// or https:// URL, with any special characters in its password percent-encoded"))
	}
	return address, nil
}

// download fetches address. The credentials go only to the origin of trusted, wherever an index or a redirect leads.
func download(ctx context.Context, address, trusted *url.URL, access oci.Access) ([]byte, error) {
	transport, closeIdle := access.RoundTripper()
	defer closeIdle()
	client := &http.Client{Transport: login{next: transport, origin: trusted, access: access}}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, errors.Errorf("%q is not a URL", displayed(address.String()))
	}
	req.Header.Set("User-Agent", "davit")
	// Asking by name stops Go from unzipping an archive that the server labels with Content-Encoding: gzip.
	if !strings.HasSuffix(address.Path, ".yaml") {
		req.Header.Set("Accept-Encoding", "identity")
	}
	what := "download " + displayed(address.String())
	resp, err := client.Do(req)
	if err != nil {
		var withURL *url.Error
		if errors.As(err, &withURL) {
			err = withURL.Err
		}
		return nil, errors.Wrap(err, what)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return nil, errors.Errorf("%s: %s", what, resp.Status)
	}
	data, err := io.ReadAll(resp.Body) // the transport bounds it
	return data, errors.Wrap(err, what)
}

type login struct {
	next   http.RoundTripper
	origin *url.URL
	access oci.Access
}

func (l login) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Del("Referer") // after a redirect it holds the first URL, with any token in its query
	switch {
	case !sameOrigin(req.URL, l.origin):
	case l.access.Username != "":
		req.SetBasicAuth(l.access.Username, l.access.Password)
	case l.access.Password != "":
		req.Header.Set("Authorization", "Bearer "+l.access.Password)
	case l.origin.User != nil:
		password, _ := l.origin.User.Password()
		req.SetBasicAuth(l.origin.User.Username(), password)
	}
	return l.next.RoundTrip(req)
}

func sameOrigin(a, b *url.URL) bool {
	usual := map[string]string{"http": "80", "https": "443"}[a.Scheme]
	return a.Scheme == b.Scheme && strings.EqualFold(a.Hostname(), b.Hostname()) && cmp.Or(a.Port(), usual) == cmp.Or(b.Port(), usual)
}
