package cli

import (
	"context"
	"regexp"
	"strings"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"

	"github.com/davit/davit/backup"
	"github.com/davit/davit/contrib/isolate"
	"github.com/davit/davit/kube"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/rollback"
	"github.com/davit/davit/stack"
	"github.com/davit/davit/storage"
	"github.com/davit/davit/wait"
)

// dataLossWords are in the reason for each object that is kept for its data.
const dataLossWords = "is not allowed"

// failure is an error whose text is fit for a terminal, whoever prints it.
type failure struct {
	err   error
	hints []string
}

func (f *failure) Unwrap() error { return f.err }

func (f *failure) Error() string {
	return redact(clean(strings.Join(append([]string{f.err.Error()}, f.hints...), "\nHint: ")))
}

// redact hides the password or token of each URL in text. The drivers and sources never print one, but an argument
// in the wrong place is quoted back by whatever refuses it.
func redact(text string) string {
	text = regexp.MustCompile(`://[^\s/:@]*:[^\s"]*@(sha\d+:)?`).ReplaceAllStringFunc(text, func(login string) string {
		user, rest, _ := strings.Cut(login[len("://"):], ":")
		if strings.HasSuffix(rest, ":") && strings.Count(rest, "@") == 1 { // HOST:PORT/NAME@DIGEST
			return login
		}
		return "://" + user + ":xxxxx" + rest[strings.LastIndex(rest, "@"):]
	})
	text = regexp.MustCompile(`((?:https?|oci)://)[^\s/:@"]+@`).ReplaceAllString(text, "${1}xxxxx@")
	return regexp.MustCompile(`(?i)((?:password|token)=)[^\s"&]*`).ReplaceAllString(text, "${1}xxxxx")
}

func unready(err error) []wait.Status {
	var failed *wait.Error
	if errors.As(err, &failed) {
		return failed.Statuses
	}
	return nil
}

// explain adds to an error of the library, which knows no flags, the flags of cmd that would help.
func explain(cmd *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	is := func(target error) bool { return errors.Is(err, target) }
	says := func(words string) bool { return strings.Contains(err.Error(), words) }
	has := func(flag string) bool { return cmd.Flags().Lookup(flag) != nil }
	var (
		locked *release.LockedError
		undone *release.RollbackError
	)
	f, appliesFile, ofPlanFile := &failure{err: err}, has(planKeyFlag) && !has("out"), says("reading the plan in")
	for _, h := range []struct {
		applies    bool
		flag, text string
	}{
		{is(release.ErrOwnership) && says("Helm release"), "adopt", sibling(cmd, "import helm NAME", "takes over a Helm release with its history")},
		{is(release.ErrOwnership) && says("adoption of unowned"), "adopt", "--adopt takes over objects that no release holds"},
		{is(release.ErrOwnership) && says("outside the stack"), "adopt", "--adopt takes it into the stack, and --adopt=all also from another owner"},
		{is(stack.ErrTargetChanged) || is(release.ErrDamaged) && says("confirm its target"), "confirm-target", "--confirm-target goes on all the same"},
		{is(release.ErrOwnership) && says("adoption of all"), "adopt", "--adopt=all takes objects from other releases"},
		{is(release.ErrOwnership) && says("overwrite the owner"), "owner", "--owner names the owner to run as, and --overwrite-owner takes the release from it"},
		{is(release.ErrImmutable) && says("must be asked for"), "force", "--force deletes and creates such objects"},
		{is(release.ErrImmutable) && says(dataLossWords), "allow-data-loss", "--allow-data-loss lets it be deleted, with its data"},
		{is(release.ErrInvalid) && says("migration of stored versions"), "migrate-stored-versions", "--migrate-stored-versions rewrites them"},
		{is(release.ErrConflict) && says("force conflicts"), "force-conflicts", "--force-conflicts takes those fields"},
		{is(release.ErrInvalid) && says("ask for it to be created"), "create-namespace", "--create-namespace creates it"},
		{is(release.ErrInvalid) && says("turn preflight off"), "preflight", "--preflight=false turns it off"},
		{is(release.ErrNotFound) && says("upgrade to install"), "install", "--install installs a release that is missing"},
		{is(release.ErrExists) && cmd.Name() == "install", "", sibling(cmd, "upgrade", "changes it, and with --install also installs it where it is missing")},
		{is(release.ErrExists), "existing", "--existing replace, or --existing merge, writes over it"},
		{is(backup.ErrPartial), "allow-partial", "--allow-partial saves the rest, and marks the backup as partial"},
		{says("cannot hold the data of volumes"), "", "--backup-storage takes file:///DIR, s3://BUCKET/PREFIX or postgres://USER@HOST/DATABASE"},
		{says("overwriting and data loss are both allowed"), "overwrite", replaceDataHint},
		{says("copy it with its workloads stopped"), "volumes", "--volumes=stopped does that"},
		{says("cannot be held stopped"), "volumes", "--volumes copies its files while they are in use"},
		{says("starting its helper pod") && says("mage"), "helper-image", "--helper-image names a busybox image that the nodes can pull"},
		{is(rollback.ErrUnknownRevision), "to-revision", "--list prints the revisions"},
		{is(release.ErrTestsNotRecorded), "", sibling(cmd, "upgrade NAME SOURCE --test", "records the tests and runs them")},
		{is(release.ErrTestFailed) && !cmd.Flags().Changed("logs"), "logs", "--logs prints all that the tests write"},
		{is(release.ErrPlanChanged) && appliesFile, "", "plan again, and review the new plan"},
		{is(release.ErrOtherCluster), "context", "--context and --kubeconfig choose the cluster"},
		{is(release.ErrVersion) && says("allow the downgrade"), "no-downgrade", "--no-downgrade=false allows it"},
		{is(storage.ErrDecrypt) && ofPlanFile && !is(release.ErrDamaged), "", "--plan-key-file must hold the key that the plan was saved with, and be left out if there was none"},
		{is(release.ErrPlanChanged) && !appliesFile, "plan-digest", "review it again with --dry-run, and give the new digest to --plan-digest"},
		{is(manifest.ErrNoValues), "values", "--values and --set are for charts and Timoni modules"},
		{says("ask for a dependency update"), "dependency-update", "--dependency-update fetches what charts/ lacks"},
		{is(manifest.ErrInvalid) && says("name them to regenerate"), "regenerate", "--regenerate NAME, once for each, lets these be replaced"},
		{is(isolate.ErrLimit), "render-memory", "--render-memory and --render-cpu raise the limits"},
		{errors.As(err, &locked), "", "--lock-timeout sets how long to queue; the lock of a process that died is taken over after its --lock-ttl"},
		{is(wait.ErrFailed) && !is(release.ErrTestFailed) && !errors.As(err, &undone) && cmd.Name() == "upgrade", "", sibling(cmd, "rollback", "returns to the last good revision, as --atomic does by itself")},
		{true, "ready", exemptionHint(err)},
		{is(context.DeadlineExceeded) && locked == nil && !is(kube.ErrUnreachable), "", "--timeout gives it longer"},
		{is(release.ErrDamaged) && says("repair the release"), "", sibling(cmd, "repair NAME", "rebuilds the records, and with --dry-run says what it would bring back")},
		{is(release.ErrDamaged) && says("replace or delete the backup"), "", sibling(cmd, "backup delete NAME", "deletes it, and backup create --existing replace writes over it")},
		{is(storage.ErrDecrypt) && !is(release.ErrDamaged) && !says("no key was given") && !ofPlanFile, "", "--key-file must hold the key that it was written with, and be left out if there was none"},
		{is(storage.ErrDecrypt) && says("no key was given"), "", "give --key-file; beside --backup-storage it is for the records only if --storage names their place too, as in --storage secrets"},
		{is(kube.ErrUnreachable), "kubeconfig", "--kubeconfig and --context choose the cluster"},
		{says("HTTP response to HTTPS client"), "plain-http", "--plain-http reaches a registry without TLS"},
		{says("unknown authority") && !is(kube.ErrUnreachable), "ca-file", "--ca-file names the authority to trust"},
		{says("credential") && !is(kube.ErrUnreachable) && !says("credentials were refused") || says("status code 401") || says("401 Unauthorized"), "creds", loginHint(err)},
	} {
		if h.applies && h.text != "" && (h.flag == "" || has(h.flag)) {
			f.hints = append(f.hints, h.text)
		}
	}
	return f
}

func loginHint(err error) string {
	if strings.Contains(err.Error(), ": dependency ") {
		return "helm repo add and helm registry login log in to the host of a dependency, which --creds is not sent to"
	}
	return "--creds logs in to a registry or repository"
}
