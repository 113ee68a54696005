package testcluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/pkg/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/davit/davit/internal/testcluster/programs"
)

// patience bounds every wait of this package. It is long because test machines are often overloaded.
const patience = 2 * time.Minute

type controlPlane struct {
	tether  *programs.Tether
	logs    []*os.File
	servers *envtest.ControlPlane // nil until they run
	admin   *envtest.AuthenticatedUser
	manager *exec.Cmd
}

func startControlPlane(ctx context.Context, paths programs.Paths, o options) (*controlPlane, error) {
	tether, err := programs.NewTether()
	if err != nil {
		return nil, err
	}
	p := &controlPlane{tether: tether}
	// envtest takes no context, but gives up when its servers die.
	defer context.AfterFunc(ctx, tether.Close)()
	if err = p.startServers(paths, o); err == nil && !o.bare {
		err = p.startManager(paths["kube-controller-manager"])
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		defer p.stop()
		return nil, p.explain(err)
	}
	return p, nil
}

func (p *controlPlane) path(name string) string { return filepath.Join(p.tether.Dir, name) }

func (p *controlPlane) log(program string) (*os.File, error) {
	f, err := os.Create(p.path(filepath.Base(program) + ".log"))
	if err == nil {
		p.logs = append(p.logs, f)
	}
	return f, err
}

func (p *controlPlane) startServers(paths programs.Paths, o options) (err error) {
	etcd := &envtest.Etcd{DataDir: p.path("etcd"), StartTimeout: patience}
	if etcd.Path, err = p.tether.Launcher(paths["etcd"]); err != nil {
		return err
	}
	if etcd.Err, err = p.log("etcd"); err != nil {
		return err
	}
	etcd.Configure().Set("unsafe-no-fsync", "true").Set("quota-backend-bytes", fmt.Sprint(int64(8<<30)))

	api := &envtest.APIServer{CertDir: p.tether.Dir, StartTimeout: patience, StopTimeout: o.stopTimeout}
	if api.Path, err = p.tether.Launcher(paths["kube-apiserver"]); err != nil {
		return err
	}
	if api.Err, err = p.log("kube-apiserver"); err != nil {
		return err
	}
	// Without a node controller nothing would lift the not-ready taint, and without any, nothing makes accounts.
	disabled := "TaintNodesByCondition"
	if o.bare {
		disabled += ",ServiceAccount"
	}
	api.Address = "127.0.0.1"
	api.Configure().
		Set("bind-address", "127.0.0.1").
		Set("advertise-address", "127.0.0.1").
		Set("enable-aggregator-routing", "true").
		Set("endpoint-reconciler-type", "none").
		Set("service-cluster-ip-range", "10.0.0.0/16").
		Set("disable-admission-plugins", disabled)

	servers := &envtest.ControlPlane{Etcd: etcd, APIServer: api}
	if err := servers.Start(); err != nil {
		return err
	}
	p.servers = servers
	p.admin, err = p.user("admin", "system:masters")
	return err
}

func (p *controlPlane) user(name string, groups ...string) (*envtest.AuthenticatedUser, error) {
	return p.servers.AddUser(envtest.User{Name: name, Groups: groups}, &rest.Config{QPS: -1})
}

func (p *controlPlane) writeKubeconfig(path string) error {
	data, err := p.admin.KubeConfig()
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func (p *controlPlane) startManager(program string) error {
	if err := p.writeKubeconfig(p.path("kubeconfig")); err != nil {
		return err
	}
	if err := os.WriteFile(p.path("root-ca.crt"), p.admin.Config().CAData, 0o600); err != nil {
		return err
	}
	cmd, err := p.tether.Command(program,
		"--kubeconfig="+p.path("kubeconfig"),
		"--controllers=*,-nodelifecycle", // the name that every version knows
		"--leader-elect=false", "--secure-port=0",
		"--kube-api-qps=1000", "--kube-api-burst=2000",
		"--service-account-private-key-file="+p.path("sa-signer.key"), // written by envtest
		"--root-ca-file="+p.path("root-ca.crt"),
		"--flex-volume-plugin-dir="+p.path("flex"),
		"--pvclaimbinder-sync-period=2s", // a binding that loses a race waits this long
	)
	if err != nil {
		return err
	}
	if cmd.Stderr, err = p.log(program); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	p.manager = cmd
	return nil
}

// explain adds the end of each server's log to err.
func (p *controlPlane) explain(err error) error {
	var tails strings.Builder
	for _, f := range p.logs {
		if data, _ := os.ReadFile(f.Name()); len(data) > 0 {
			fmt.Fprintf(&tails, "--- end of %s\n%s\n", filepath.Base(f.Name()), data[max(0, len(data)-1500):])
		}
	}
	return errors.Wrap(err, tails.String()+"---")
}

func (p *controlPlane) stop() {
	p.tether.Close()
	// The tether kills them; these calls only wait, and their errors say no more than that.
	if p.manager != nil {
		_ = p.manager.Wait()
	}
	if p.servers != nil {
		_ = p.servers.Stop()
	}
	for _, f := range p.logs {
		_ = f.Close()
	}
	p.tether.Close()
}
