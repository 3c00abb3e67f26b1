// Signs and verifies with notation-go, taking the few arguments of the notation command that the tests use.
package main

import (
	"context"
	"crypto/x509"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/notaryproject/notation-core-go/revocation"
	"github.com/notaryproject/notation-core-go/revocation/purpose"
	corex509 "github.com/notaryproject/notation-core-go/x509"
	"github.com/notaryproject/notation-go"
	"github.com/notaryproject/notation-go/config"
	"github.com/notaryproject/notation-go/log"
	"github.com/notaryproject/notation-go/registry"
	"github.com/notaryproject/notation-go/signer"
	"github.com/notaryproject/notation-go/verifier"
	"github.com/notaryproject/tspclient-go"
	"oras.land/oras-go/v2/registry/remote"
)

type warnings struct{ log.Logger }

func (warnings) Warnf(format string, args ...any)  { fmt.Fprintf(os.Stderr, format+"\n", args...) }
func (warnings) Errorf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func must[T any](value T, err error) T {
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
	return value
}

func main() {
	flags := flag.NewFlagSet(os.Args[1], flag.ExitOnError)
	plain := flags.Bool("insecure-registry", false, "")
	flags.Bool("verbose", false, "")
	format := flags.String("signature-format", "jws", "")
	key := flags.String("key", "", "")
	stampURL := flags.String("timestamp-url", "", "")
	stampRoot := flags.String("timestamp-root-cert", "", "")
	metadata := map[string]string{}
	flags.Func("user-metadata", "", func(pair string) error {
		name, value, _ := strings.Cut(pair, "=")
		metadata[name] = value
		return nil
	})
	flags.Parse(os.Args[2:])
	reference := flags.Arg(0)
	target := must(remote.NewRepository(reference))
	target.PlainHTTP = *plain
	repository := registry.NewRepository(target)
	ctx := log.WithLogger(context.Background(), warnings{log.Discard})
	if os.Args[1] == "verify" {
		options := notation.VerifyOptions{ArtifactReference: reference, MaxSignatureAttempts: 100, UserMetadata: metadata}
		_, _, err := notation.Verify(ctx, must(verifier.NewFromConfig()), repository, options)
		must(0, err)
		return
	}
	pair := must(must(config.LoadSigningKeys()).Get(*key))
	options := notation.SignOptions{ArtifactReference: reference, UserMetadata: metadata}
	options.SignatureMediaType = map[string]string{"jws": "application/jose+json", "cose": "application/cose"}[*format]
	if *stampURL != "" {
		options.Timestamper = must(tspclient.NewHTTPTimestamper(nil, *stampURL))
		options.TSARootCAs = x509.NewCertPool()
		options.TSARootCAs.AddCert(must(corex509.ReadCertificateFile(*stampRoot))[0])
		options.TSARevocationValidator = must(revocation.NewWithOptions(revocation.Options{CertChainPurpose: purpose.Timestamping}))
	}
	must(notation.Sign(ctx, must(signer.NewFromFiles(pair.KeyPath, pair.CertificatePath)), repository, options))
}
