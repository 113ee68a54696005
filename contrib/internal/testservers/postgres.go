package testservers

import (
	"context"
	"crypto/rand"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/pkg/errors"

	"github.com/davit/davit/internal/testcluster/programs"
)

// Postgres is a running PostgreSQL that asks for a password.
type Postgres struct {
	// Password is that of the superuser davit.
	Password string

	tether   *programs.Tether
	launcher string
	port     string

	mu      sync.Mutex
	process *process
}

// StartPostgres starts a server with an empty database. Under root it runs as the user nobody, since
// PostgreSQL refuses to run as root.
func StartPostgres(ctx context.Context) (*Postgres, error) {
	paths, err := findPostgres(ctx)
	if err != nil {
		return nil, err
	}
	return startPostgres(ctx, paths["postgres"])
}

func startPostgres(ctx context.Context, program string) (*Postgres, error) {
	tether, err := programs.NewTether()
	if err != nil {
		return nil, err
	}
	p := &Postgres{Password: rand.Text(), tether: tether}
	if err = p.prepare(ctx, program); err == nil {
		err = onFreePorts(1, func(ports []string) error {
			p.port = ports[0]
			return p.Resume(ctx)
		})
	}
	if err != nil {
		p.Stop()
		return nil, errors.Wrap(err, "start PostgreSQL")
	}
	return p, nil
}

// URL returns the URL of the database, with its password, and with prefix as a parameter unless that is empty.
func (p *Postgres) URL(prefix string) string {
	query := url.Values{"sslmode": {"disable"}}
	if prefix != "" {
		query.Set("prefix", prefix)
	}
	return "postgres://davit:" + p.Password + "@" + net.JoinHostPort(loopback, p.port) + "/postgres?" + query.Encode()
}

// Restart is Halt and then Resume.
func (p *Postgres) Restart(ctx context.Context) error {
	p.Halt()
	return p.Resume(ctx)
}

// Halt ends every connection and shuts the server down. Its data stays.
func (p *Postgres) Halt() { p.end(syscall.SIGINT) }

// Resume starts a halted server on the same port, and waits until it takes connections.
func (p *Postgres) Resume(ctx context.Context) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.process != nil {
		return nil
	}
	cmd, err := p.command(context.WithoutCancel(ctx), p.launcher, "-D", "data", "-h", loopback, "-p", p.port,
		"-c", "unix_socket_directories=", "-c", "fsync=off", "-c", "shared_buffers=16MB", "-c", "dynamic_shared_memory_type=mmap")
	if err != nil {
		return err
	}
	p.process, err = launch(ctx, cmd, func(ctx context.Context) error {
		conn, err := pgconn.Connect(ctx, p.URL(""))
		if err != nil {
			return err
		}
		return conn.Close(ctx)
	})
	return err
}

// Stop ends the server and removes its data. It may be repeated.
func (p *Postgres) Stop() {
	p.end(syscall.SIGQUIT)
	p.tether.Close()
}

func (p *Postgres) end(signal os.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.process.stop(signal)
	p.process = nil
}

func (p *Postgres) prepare(ctx context.Context, program string) error {
	if err := handOver(p.tether.Dir); err != nil {
		return err
	}
	program, err := p.reachable(ctx, program)
	if err != nil {
		return err
	}
	if p.launcher, err = p.tether.Launcher(program); err != nil {
		return err
	}
	password := filepath.Join(p.tether.Dir, "password")
	if err := os.WriteFile(password, []byte(p.Password), 0o600); err != nil {
		return err
	}
	if err := handOver(p.tether.Dir); err != nil {
		return err
	}
	return p.run(ctx, filepath.Join(filepath.Dir(program), "initdb"), "-D", "data", "-U", "davit", "--pwfile", password,
		"-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync")
}

// reachable returns a PostgreSQL that the server's user can run. That user cannot enter root's home, where the
// cache is, and conda's build does not work once moved. Rather than open the home up, this installs the build
// again in the server's own folder, from the packages that micromamba has kept.
func (p *Postgres) reachable(ctx context.Context, program string) (string, error) {
	program, err := filepath.EvalSymlinks(program)
	if err != nil {
		return "", err
	}
	if err = p.run(ctx, program, "--version"); !errors.Is(err, os.ErrPermission) {
		return program, err
	}
	if !onPath("micromamba") {
		return "", errors.Wrap(err, "the user nobody must be able to run PostgreSQL: install it system-wide, or put micromamba on PATH")
	}
	// Copies, since the files will change owner and links would share that with micromamba's cache.
	prefix := filepath.Join(p.tether.Dir, "postgresql")
	out, err := exec.CommandContext(ctx, "micromamba", "create", "-y", "-q", "--always-copy", "-p", prefix,
		"-c", "conda-forge", "--override-channels", "postgresql").CombinedOutput()
	return filepath.Join(prefix, "bin", "postgres"), errors.Wrapf(err, "micromamba: %s", out)
}

func (p *Postgres) command(ctx context.Context, program string, args ...string) (*exec.Cmd, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env = p.tether.Dir, []string{"PATH=/usr/bin:/bin", "LC_ALL=C", "TZ=GMT0"}
	return cmd, unprivileged(cmd)
}

func (p *Postgres) run(ctx context.Context, program string, args ...string) error {
	cmd, err := p.command(ctx, program, args...)
	if err != nil {
		return err
	}
	out, err := cmd.CombinedOutput()
	return errors.Wrapf(err, "%s: %s", program, out)
}
