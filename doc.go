// Package davit installs, upgrades, rolls back, backs up and waits for applications on Kubernetes.
//
// # A tour
//
// A [Client] connects to one cluster. A release.Key names an application on it, and a manifest.Source says what
// that application consists of: files, embedded files or Go objects, and in the contrib module Helm charts,
// Timoni modules, kustomizations and Compose files.
//
//	client, err := davit.New(restConfig, davit.WithLogger(slog.Default()))
//	web := release.Key{Namespace: "shop", Name: "web"}
//
// Each verb has a package, with a constructor that takes the client:
//
//	res, err := install.New(client).Install(ctx, web, manifest.Path("deploy/v1"), davit.WithCreateNamespace(true))
//	res, err = upgrade.New(client).Upgrade(ctx, web, manifest.Path("deploy/v2"), davit.WithAtomic(true))
//	res, err = rollback.New(client).Rollback(ctx, web, rollback.Previous)
//	_, err = backup.New(client, release.Key{Namespace: "vault", Name: "nightly"}).Save(ctx, backup.Release(web))
//	res, err = install.New(client).Uninstall(ctx, web)
//
// All of them go through one engine. It plans, takes the release's lock, dry-runs every change, records its
// intent, applies in dependency order, waits for readiness, prunes, and commits. So every call can be repeated:
// after a crash it finishes the job, and when there is nothing to do it writes nothing.
//
// The client itself answers questions: [Client.List], [Client.History], [Client.Get], [Client.Status] and
// [Client.Drift]. [Client.Test] runs a release's tests.
//
// # Options
//
// The options that several verbs share are declared here, and their types say which verbs take them, so a wrong
// one does not compile: [ClientOption], [Option], [ApplyOption], [DeployOption] and [TestOption]. A call's options override its
// constructor's, which override the client's. To gather options of several types,
// use a slice of the verb's own, such as []upgrade.Option.
//
// # Results and errors
//
// A verb returns a release.Result as soon as it has a plan, even with an error. [WithDryRun] gives the plan
// alone, [WithApproval] lets the caller decide on it, and [WithEvents] reports progress. Errors are for
// errors.Is and errors.As: package release has those of the verbs, and a *wait.Error says which pod failed and
// why. No Secret's value appears in any of these.
//
// # Plug points
//
// A program may bring its own [Logger], storage.Driver, storage.Cipher, manifest.Source, readiness checks
// (wait.WithCheck) and client-go clients (kube.FromClients with [NewForCluster]). Package wait also works alone.
// Package davittest gives a program's tests a real control plane.
package davit
