package testservers

import (
	"context"
	"crypto/rand"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/pkg/errors"

	"github.com/davit/davit/internal/testcluster/programs"
)

// S3 is a running SeaweedFS with one bucket.
type S3 struct {
	// Endpoint is http://127.0.0.1:PORT.
	Endpoint             string
	Bucket               string
	AccessKey, SecretKey string
	// Client is for looking behind a driver's back.
	Client *minio.Client

	tether  *programs.Tether
	process *process
	// sockets are files that the server puts in /tmp, whatever it is told.
	sockets []string
}

// StartS3 starts a server, and waits until its bucket takes writes, which is about 17 seconds.
func StartS3(ctx context.Context) (*S3, error) {
	paths, err := findSeaweed(ctx, seaweedReleases)
	if err != nil {
		return nil, err
	}
	s := &S3{Bucket: "davit", AccessKey: "davit", SecretKey: rand.Text()}
	if err := onFreePorts(8, func(ports []string) error { return s.start(ctx, paths["weed"], ports) }); err != nil {
		return nil, errors.Wrap(err, "start SeaweedFS")
	}
	return s, nil
}

// URL returns the s3:// URL of a prefix in the bucket, with the credentials and the endpoint.
func (s *S3) URL(prefix string) string {
	u := url.URL{
		Scheme: "s3", User: url.UserPassword(s.AccessKey, s.SecretKey), Host: s.Bucket, Path: "/" + prefix,
		RawQuery: url.Values{"endpoint": {s.Endpoint}, "region": {"us-east-1"}}.Encode(),
	}
	return u.String()
}

// Stop ends the server and removes its data. It may be repeated.
func (s *S3) Stop() {
	s.process.stop(os.Kill)
	s.tether.Close()
	for _, path := range s.sockets {
		_ = os.Remove(path)
	}
	s.sockets = nil
}

func (s *S3) start(ctx context.Context, program string, ports []string) (err error) {
	if s.tether, err = programs.NewTether(); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			s.Stop()
		}
	}()
	dir := s.tether.Dir
	args := []string{
		"-logtostderr", "server", "-s3", "-dir=" + dir, "-ip=" + loopback, "-ip.bind=" + loopback,
		"-master.peers=none", "-master.telemetry=false", "-s3.port.iceberg=0",
		"-master.volumeSizeLimitMB=64", "-volume.max=64", "-volume.minFreeSpace=64MiB",
		"-filer.localSocket=" + filepath.Join(dir, "filer.sock"), "-s3.localSocket=" + filepath.Join(dir, "s3.sock"),
	}
	// Each part would otherwise take its port plus 10000 for gRPC, free or not.
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, "-"+part+".port="+ports[2*i], "-"+part+".port.grpc="+ports[2*i+1])
		s.sockets = append(s.sockets, "/tmp/seaweedfs-"+part+"-grpc-"+ports[2*i+1]+".sock")
	}
	cmd, err := s.tether.Command(program, args...)
	if err != nil {
		return err
	}
	// Nothing of the user's own configuration may reach the server.
	cmd.Dir, cmd.Env = dir, []string{
		"PATH=/usr/bin:/bin", "HOME=" + dir, "TMPDIR=" + dir,
		"AWS_ACCESS_KEY_ID=" + s.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s.SecretKey,
		// One volume at a time is enough, and further ones wait for the master's warm-up.
		"WEED_MASTER_VOLUME_GROWTH_COPY_1=1",
	}
	address := net.JoinHostPort(loopback, ports[0])
	s.Endpoint = "http://" + address
	s.Client, err = minio.New(address, &minio.Options{
		Creds: credentials.NewStaticV4(s.AccessKey, s.SecretKey, ""), Region: "us-east-1", MaxRetries: 1,
		Transport: &http.Transport{DisableKeepAlives: true},
	})
	if err != nil {
		return err
	}
	s.process, err = launch(ctx, cmd, s.ready)
	return err
}

func (s *S3) ready(ctx context.Context) error {
	exists, err := s.Client.BucketExists(ctx, s.Bucket)
	if err == nil && !exists {
		err = s.Client.MakeBucket(ctx, s.Bucket, minio.MakeBucketOptions{})
	}
	if err != nil {
		return err
	}
	// Once the first write has made a volume, the master holds further writes until it is 15 seconds old.
	// Waiting here keeps that out of the tests' own deadlines.
	for range 2 {
		if _, err := s.Client.PutObject(ctx, s.Bucket, "ready", strings.NewReader("x"), 1, minio.PutObjectOptions{}); err != nil {
			return err
		}
	}
	return s.Client.RemoveObject(ctx, s.Bucket, "ready", minio.RemoveObjectOptions{})
}
