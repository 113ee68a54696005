package s3_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/signer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/davit/davit/contrib/internal/testservers"
	"github.com/davit/davit/contrib/s3"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/storage/storagetest"
)

var (
	servers testservers.Shared
	key     = storage.Key{Namespace: "shop", Bucket: "releases", Name: "web"}
)

func TestMain(m *testing.M) {
	code := m.Run()
	servers.Stop()
	os.Exit(code)
}

func Example() {
	ctx, server := context.Background(), servers.MustS3()
	driver, err := s3.Open(ctx, server.URL("staging")) // s3://davit/staging?endpoint=http://HOST:PORT
	if err != nil {
		panic(err)
	}
	defer func() { _ = driver.Close() }()
	_, err = driver.Get(ctx, storage.Key{Namespace: "shop", Bucket: "releases", Name: "web"})
	fmt.Println(err)
	// Output: s3://davit/staging/: read shop/releases/web: entry not found
}

func open(t *testing.T, url string, opts ...s3.Option) *s3.Driver {
	t.Helper()
	d, err := s3.Open(t.Context(), url, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	return d
}

// proxy returns the URL of the test's own prefix, behind a proxy that lets meddle change a request or answer it.
// A request whose signed headers were changed must not fail for that, so the proxy signs it again.
func proxy(t *testing.T, meddle func(http.ResponseWriter, *http.Request) (answered bool)) string {
	server := *servers.S3(t)
	target, err := url.Parse(server.Endpoint)
	require.NoError(t, err)
	forward := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		r.Out.Header.Del("Authorization")
		r.Out = signer.SignV4(*r.Out, server.AccessKey, server.SecretKey, "", "us-east-1")
	}}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !meddle(w, r) {
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	server.Endpoint = front.URL
	return server.URL(t.Name())
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%[1]s</Message></Error>", code)
}

func objects(t *testing.T, prefix string) (names []string) {
	server := servers.S3(t)
	for info := range server.Client.ListObjectsIter(t.Context(), server.Bucket, minio.ListObjectsOptions{Prefix: prefix + "/", Recursive: true}) {
		require.NoError(t, info.Err)
		if !strings.HasSuffix(info.Key, "/") {
			names = append(names, info.Key)
		}
	}
	return names
}

func TestConformance(t *testing.T) {
	t.Parallel()
	cipher, err := storage.AESGCM(make([]byte, 32))
	require.NoError(t, err)
	t.Run("plain", func(t *testing.T) {
		t.Parallel()
		storagetest.Run(t, open(t, servers.S3(t).URL("team a/eu-1")), cutShort(t, "team a/eu-1", 0), cutShort(t, "team a/eu-1", 60))
		assert.Empty(t, objects(t, "team a/eu-1"))
	})
	t.Run("encrypted", func(t *testing.T) {
		t.Parallel()
		storagetest.Run(t, storage.Encrypted(open(t, servers.S3(t).URL("sealed")), cipher), storagetest.WithListSize(20), cutShort(t, "sealed", 90))
	})
}

func cutShort(t *testing.T, prefix string, size int64) storagetest.Option {
	server := servers.S3(t)
	return storagetest.WithDamage(func(ctx context.Context, key storage.Key) error {
		name := strings.Join([]string{prefix, key.Bucket, key.Namespace, key.Name}, "/")
		object, err := server.Client.GetObject(ctx, server.Bucket, name, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer func() { _ = object.Close() }()
		_, err = server.Client.PutObject(ctx, server.Bucket, name, io.LimitReader(object, size), size, minio.PutObjectOptions{})
		return err
	})
}

// The server that checks the header is real. The rule that asks for it is Amazon's, for buckets with Object Lock.
func TestEachPutHasAChecksum(t *testing.T) {
	t.Parallel()
	var tamper atomic.Bool
	d := open(t, proxy(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPut && r.Header.Get("Content-MD5") == "" {
			refuse(w, http.StatusBadRequest, "InvalidRequest")
			return true
		}
		if tamper.Load() {
			r.Header.Set("Content-MD5", "AAAAAAAAAAAAAAAAAAAAAA==")
		}
		return false
	}))
	version, err := d.Put(t.Context(), storage.Entry{Key: key})
	require.NoError(t, err)
	version, err = d.Put(t.Context(), storage.Entry{Key: key, Data: []byte("two"), Version: version})
	require.NoError(t, err)
	tamper.Store(true)
	_, err = d.Put(t.Context(), storage.Entry{Key: key, Data: []byte("three"), Version: version})
	assert.Error(t, err)
}

func TestPrefixesAreApart(t *testing.T) {
	t.Parallel()
	prefixes := []string{"", "eu", "eu-1", "EU", "eu/releases", "eu/releases/shop"}
	for _, prefix := range prefixes {
		_, err := open(t, servers.S3(t).URL(prefix)).Put(t.Context(), storage.Entry{Key: key, Data: []byte(prefix)})
		require.NoError(t, err)
	}
	for _, prefix := range prefixes {
		entries, err := open(t, servers.S3(t).URL(prefix)).List(t.Context(), storage.Query{Bucket: key.Bucket})
		require.NoError(t, err)
		require.Len(t, entries, 1)
		assert.Equal(t, prefix, string(entries[0].Data))
	}
	assert.Equal(t, []string{"eu-1/releases/shop/web"}, objects(t, "eu-1"))
}

func TestRefusesAServerThatIgnoresConditions(t *testing.T) {
	t.Parallel()
	var deleted atomic.Bool
	for condition, ignores := range map[string]func(*http.Request) bool{
		"If-None-Match on PUT": func(r *http.Request) bool { return r.Header.Get("If-None-Match") != "" },
		"If-Match on PUT":      func(r *http.Request) bool { return r.Method == http.MethodPut },
		"If-Match on DELETE":   func(r *http.Request) bool { return r.Method == http.MethodDelete },
		"If-Match on PUT to an absent object": func(r *http.Request) bool {
			deleted.CompareAndSwap(false, r.Method == http.MethodDelete)
			return r.Method == http.MethodPut && deleted.Load()
		},
	} {
		t.Run(condition, func(t *testing.T) {
			_, err := s3.Open(t.Context(), proxy(t, func(_ http.ResponseWriter, r *http.Request) bool {
				if ignores(r) {
					r.Header.Del(strings.Fields(condition)[0])
				}
				return false
			}))
			require.ErrorIs(t, err, s3.ErrNoConditions)
			assert.ErrorContains(t, err, ": "+condition+": ")
			assert.Empty(t, objects(t, t.Name()))
		})
	}
}

func TestRefusesAServerThatMatchesNoETag(t *testing.T) {
	t.Parallel()
	_, err := s3.Open(t.Context(), proxy(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPut && r.Header.Get("If-Match") != "" {
			r.Header.Set("If-Match", `"another"`)
		}
		return false
	}))
	require.ErrorIs(t, err, s3.ErrNoConditions)
	assert.ErrorContains(t, err, "own ETag")
	assert.Empty(t, objects(t, t.Name()))
}

// It is not parallel, because it hides the user's own region.
func TestRegionOfTheBucket(t *testing.T) {
	t.Setenv("AWS_REGION", "")
	t.Setenv("AWS_DEFAULT_REGION", "")
	elsewhere := func(status int, code string) string {
		return proxy(t, func(w http.ResponseWriter, r *http.Request) bool {
			switch {
			case r.URL.Query().Has("location"):
				refuse(w, http.StatusForbidden, "AccessDenied")
			case strings.Contains(r.Header.Get("Authorization"), "/eu-west-1/"):
				return false
			default:
				w.Header().Set("X-Amz-Bucket-Region", "eu-west-1")
				refuse(w, status, code)
			}
			return true
		})
	}
	open(t, strings.TrimSuffix(elsewhere(http.StatusBadRequest, "AuthorizationHeaderMalformed"), "&region=us-east-1"))
	_, err := s3.Open(t.Context(), elsewhere(http.StatusMovedPermanently, "PermanentRedirect"))
	assert.ErrorContains(t, err, `the bucket is in the region "eu-west-1"`)
}

func TestAReaderIsCheckedAtItsFirstWrite(t *testing.T) {
	t.Parallel()
	var mayWrite atomic.Bool
	d := open(t, proxy(t, func(w http.ResponseWriter, r *http.Request) bool {
		r.Header.Del("If-Match")
		if r.Method == http.MethodGet || mayWrite.Load() {
			return false
		}
		refuse(w, http.StatusForbidden, "AccessDenied")
		return true
	}))
	_, err := d.Get(t.Context(), key)
	require.ErrorIs(t, err, storage.ErrNotFound)
	mayWrite.Store(true)
	_, err = d.Put(t.Context(), storage.Entry{Key: key})
	assert.ErrorIs(t, err, s3.ErrNoConditions)
	assert.ErrorIs(t, d.Delete(t.Context(), key, ""), s3.ErrNoConditions)
}

func TestDeleteWithoutTheWildcard(t *testing.T) {
	t.Parallel()
	d := open(t, proxy(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("If-Match") != "*" {
			return false
		}
		refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
		return true
	}))
	_, err := d.Put(t.Context(), storage.Entry{Key: key})
	require.NoError(t, err)
	require.NoError(t, d.Delete(t.Context(), key, ""))
	assert.Empty(t, objects(t, t.Name()))
}

func TestFailures(t *testing.T) {
	t.Parallel()
	status := func(status int, code string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { refuse(w, status, code) }
	}
	for name, c := range map[string]struct {
		answer  http.HandlerFunc
		passing bool
	}{
		"slow down":       {status(503, "SlowDown"), true},
		"internal error":  {status(500, "InternalError"), true},
		"racing write":    {status(409, "ConditionalRequestConflict"), true},
		"lost connection": {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, true},
		"gateway's 404":   {http.NotFound, true},
		"404 in XHTML": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/xhtml+xml")
			w.WriteHeader(http.StatusNotFound)
			_, _ = fmt.Fprint(w, "<html>No route</html>")
		}, true},
		"bare conflict": {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusConflict) }, true},
		"forbidden":     {status(403, "AccessDenied"), false},
		"bucket gone":   {status(404, "NoSuchBucket"), false},
		"another 404":   {status(404, "NotFound"), false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var failing atomic.Bool
			var puts atomic.Int32
			ctx, d := t.Context(), open(t, proxy(t, func(w http.ResponseWriter, r *http.Request) bool {
				if !failing.Load() {
					return false
				}
				if r.Method == http.MethodPut {
					puts.Add(1)
				}
				c.answer(w, r)
				return true
			}))
			failing.Store(true)
			_, errGet := d.Get(ctx, key)
			_, errPut := d.Put(ctx, storage.Entry{Key: key})
			_, errList := d.List(ctx, storage.Query{Bucket: key.Bucket})
			for _, err := range []error{errGet, errPut, errList, d.Delete(ctx, key, "")} {
				require.Error(t, err)
				assert.Equal(t, c.passing, errors.Is(err, storage.ErrUnavailable), err)
				assert.NotErrorIs(t, err, storage.ErrNotFound)
				assert.NotErrorIs(t, err, storage.ErrConflict)
			}
			assert.EqualValues(t, 1, puts.Load(), "a write is never repeated")
		})
	}
}

func TestOpen(t *testing.T) {
	t.Parallel()
	good := servers.S3(t)
	wrongSecret := *good
	wrongSecret.SecretKey = "hunter2"
	_, err := s3.Open(t.Context(), wrongSecret.URL("open"))
	require.ErrorContains(t, err, "signature")
	assert.NotContains(t, fmt.Sprintf("%+v", err), "hunter2")
	assert.NotErrorIs(t, err, storage.ErrUnavailable)

	// This server would create the bucket on the first write, and keep records under a mistyped name.
	noBucket := *good
	noBucket.Bucket = "no-such-bucket"
	_, err = s3.Open(t.Context(), noBucket.URL("open"))
	assert.ErrorContains(t, err, "bucket does not exist")
	created, err := good.Client.BucketExists(t.Context(), noBucket.Bucket)
	require.NoError(t, err)
	assert.False(t, created)

	open(t, wrongSecret.URL("open"), s3.WithCredentials(credentials.NewStaticV4(good.AccessKey, good.SecretKey, "")),
		s3.WithTransport(&http.Transport{DisableKeepAlives: true}))
}

func TestAStrayObjectIsNeitherAbsentNorOverwritten(t *testing.T) {
	t.Parallel()
	server := servers.S3(t)
	_, err := server.Client.PutObject(t.Context(), server.Bucket, "stray/releases/shop/web", strings.NewReader("x"), 1, minio.PutObjectOptions{})
	require.NoError(t, err)
	d := open(t, server.URL("stray"))
	_, err = d.Get(t.Context(), key)
	assert.ErrorContains(t, err, `"stray/releases/shop/web" is not a davit entry`)
	_, err = d.Put(t.Context(), storage.Entry{Key: key})
	assert.ErrorIs(t, err, storage.ErrConflict)
}
