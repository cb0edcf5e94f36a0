package spring

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

func readTLS(ssl key, enabled bool) *tls.Config {
	if bundle := ssl.at("bundle"); bundle.text() != "" {
		bundle.fail("SSL bundles are not read; give key-store and trust-store instead")
	}
	if !enabled {
		ssl.skip()
		return nil
	}
	c := &tls.Config{}
	switch algorithm := ssl.at("algorithm"); algorithm.word() {
	case "", "tls", "tlsv1.2":
	case "tlsv1.3":
		c.MinVersion = tls.VersionTLS13
	default:
		algorithm.ignore("TLS 1.2 or 1.3 is used")
	}
	readStore(ssl, "key-store", func(data []byte, password string) error {
		identity, err := clientCertificate(data, password)
		c.Certificates = []tls.Certificate{identity}
		return err
	})
	readStore(ssl, "trust-store", func(data []byte, password string) error {
		roots, err := trustedCertificates(data, password)
		c.RootCAs = x509.NewCertPool()
		for _, root := range roots {
			c.RootCAs.AddCert(root)
		}
		return err
	})

	validate, verifyName := ssl.at("validate-server-certificate"), or(ssl.at("verify-hostname").flag(), true)
	switch {
	case or(validate.flag(), true):
	case c.RootCAs != nil:
		validate.ignore("the broker's certificate is checked against the trust-store")
	default:
		validate.warn("the broker's certificate is not checked, so anyone on the network can pose as the broker")
		c.InsecureSkipVerify = true
		return c
	}
	if !verifyName {
		c.InsecureSkipVerify, c.VerifyConnection = true, verifyChain(c.RootCAs)
	}
	return c
}

// verifyChain checks all that crypto/tls would, but for the host's name.
func verifyChain(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		intermediates := x509.NewCertPool()
		for _, certificate := range state.PeerCertificates[1:] {
			intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
		return err
	}
}

// readStore passes on the store that is set under name, if any. The directory
// of the configuration stands for the class path.
func readStore(ssl key, name string, use func(data []byte, password string) error) {
	store, kind := ssl.at(name), ssl.at(name+"-type")
	location, password, format := strings.TrimSpace(store.text()), ssl.at(name+"-password").text(), kind.word()
	if location == "" {
		return
	} else if format != "" && format != "jks" && format != "pkcs12" {
		kind.fail("only PKCS12 and JKS stores are read")
		return
	}
	path, isFile := strings.CutPrefix(location, "file:")
	if !isFile && !filepath.IsAbs(path) {
		path = filepath.Join(ssl.settings.dir, strings.TrimPrefix(location, "classpath:"))
	}
	data, err := os.ReadFile(path)
	if store.check(err); err != nil {
		return
	}
	if err := use(data, password); err != nil {
		store.fail("cannot open %s; check %s-password: %v", path, name, err)
	}
}

// openJKS returns nil for a store of another kind. Java too opens PKCS12 and
// JKS alike, whichever type is stated.
func openJKS(data []byte, password string) (*keystore.KeyStore, error) {
	if !bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}) {
		return nil, nil
	}
	store := keystore.New(keystore.WithOrderedAliases())
	return &store, store.Load(bytes.NewReader(data), []byte(password))
}

func clientCertificate(data []byte, password string) (identity tls.Certificate, err error) {
	store, err := openJKS(data, password)
	if err != nil {
		return identity, err
	} else if store == nil {
		private, leaf, issuers, err := pkcs12.DecodeChain(data, password)
		if err != nil {
			return identity, err
		}
		identity = tls.Certificate{PrivateKey: private, Certificate: [][]byte{leaf.Raw}}
		for _, issuer := range issuers {
			identity.Certificate = append(identity.Certificate, issuer.Raw)
		}
		return identity, nil
	}
	for _, alias := range store.Aliases() {
		if store.IsPrivateKeyEntry(alias) {
			entry, err := store.GetPrivateKeyEntry(alias, []byte(password))
			for _, certificate := range entry.CertificateChain {
				identity.Certificate = append(identity.Certificate, certificate.Content)
			}
			private, parseErr := x509.ParsePKCS8PrivateKey(entry.PrivateKey)
			identity.PrivateKey = private
			return identity, cmp.Or(err, parseErr)
		}
	}
	return identity, errors.New("it holds no private key")
}

func trustedCertificates(data []byte, password string) ([]*x509.Certificate, error) {
	store, err := openJKS(data, password)
	if err != nil {
		return nil, err
	} else if store == nil {
		return pkcs12.DecodeTrustStore(data, password)
	}
	var der []byte
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil { // or else it is a key
			der = append(der, entry.Certificate.Content...)
		}
	}
	if len(der) == 0 {
		return nil, errors.New("it holds no trusted certificate")
	}
	return x509.ParseCertificates(der)
}
