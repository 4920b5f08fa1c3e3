"""Signatures for Secure Boot: reading a key pair, signing kernels and modules, and telling who signed.

The private key is held in memory alone. No file gets it, not even a temporary one.
"""

import contextlib
import getpass
import os
import re
import struct
import sys
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7

from kmatrix.host import process, programs
from kmatrix.host.errors import BadInput
from kmatrix.kernels.prebuilt import pe

DEBIAN = "Debian Secure Boot CA"
# The kernel's own build takes a passphrase from this variable.
PASSPHRASE = "KBUILD_SIGN_PIN"
MAKE_A_KEY = (
    "openssl req -new -x509 -newkey rsa:2048 -nodes -days 36500 -subj /CN=kmatrix"
    " -keyout kmatrix.key -out kmatrix.crt"
)
LARGEST_KEY_FILE = 1 << 16

_ANOTHER = f"Make a pair with: {MAKE_A_KEY}"
# shim starts nothing that was signed with a certificate for this purpose.
_MODULES_ONLY = x509.ObjectIdentifier("1.3.6.1.4.1.2312.16.1.2")
_PEM_KEY = re.compile(rb"-----BEGIN ([A-Z ]*PRIVATE KEY)-----.*?-----END \1-----", re.DOTALL)
# As in the kernel's include/linux/module_signature.h: the kind of signature, its length, and a mark.
_MODULE_TRAILER, _PKCS7, _MODULE_MARK = struct.Struct(">2xB5xI"), 2, b"~Module signature appended~\n"


@dataclass(frozen=True)
class KeyPair:
    """`stored` is the private key as its file has it, which may be encrypted."""

    certificate: x509.Certificate
    private: rsa.RSAPrivateKey = field(repr=False)
    stored: bytes = field(repr=False)

    @property
    def name(self) -> str:
        return _common_name(self.certificate.subject)

    @property
    def der(self) -> bytes:
        """The certificate, as shim and mokutil take it."""
        return self.certificate.public_bytes(Encoding.DER)

    @property
    def pem(self) -> str:
        return self.certificate.public_bytes(Encoding.PEM).decode()

    @property
    def fingerprint(self) -> str:
        """SHA-1, since that is what shim's key manager and mokutil show."""
        return self.certificate.fingerprint(hashes.SHA1()).hex(" ").upper()

    def is_in(self, data: bytes) -> bool:
        """Whether a file with this content holds the private key, as it is stored or unencrypted."""
        for part in [block[0] for block in _PEM_KEY.finditer(data)] or [data]:
            with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm):
                if _private_key(part, None).public_key() == self.private.public_key():
                    return True
        return self.stored in data


def read_key_pair(key: Path, certificate: Path) -> KeyPair:
    """Each is PEM or DER, and one PEM file may hold both. Refuses a pair that shim or kexec would."""
    key_data, certificate_data = _read(key), _read(certificate)
    if not (offered := _certificates(certificate_data)):
        hint = "Give the key first, and then the certificate." if _certificates(key_data) else _ANOTHER
        raise BadInput(f"{certificate} holds no X.509 certificate in PEM or DER", hint)
    private = _unlock(key, key_data)
    if not isinstance(private, rsa.RSAPrivateKey) or private.key_size < 2048:
        raise BadInput(f"{key} is not an RSA key of 2048 bits or more, which Secure Boot needs", _ANOTHER)
    own = next((each for each in offered if each.public_key() == private.public_key()), None)
    if not own:
        raise BadInput(
            f"the certificate in {certificate} is not that of the key in {key}",
            "Give the two files that were made together.",
        )
    if any(isinstance(e.value, x509.ExtendedKeyUsage) and _MODULES_ONLY in e.value for e in own.extensions):
        raise BadInput(
            f"the certificate in {certificate} is for modules only, and shim takes no kernel signed with it",
            _ANOTHER,
        )
    if own.signature_algorithm_oid == x509.SignatureAlgorithmOID.RSASSA_PSS:
        raise BadInput(f"Linux cannot read the certificate in {certificate}, which uses RSA-PSS", _ANOTHER)
    # shim ignores dates, but kexec holds the time of signing against them.
    first, last = own.not_valid_before_utc, own.not_valid_after_utc
    if not first <= datetime.now(UTC) <= last:
        raise BadInput(
            f"the certificate in {certificate} is valid from {first:%F %R} to {last:%F %R} UTC, and kexec "
            "rejects a signature that was made at any other time",
            _ANOTHER,
        )
    programs.find("sbsign")  # now, and not after hours of compiling
    return KeyPair(own, private, block[0] if (block := _PEM_KEY.search(key_data)) else key_data)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(LARGEST_KEY_FILE)
    except OSError as error:
        hint = _ANOTHER if isinstance(error, FileNotFoundError) else ""
        raise BadInput(f"cannot read {path}: {error.strerror}", hint) from None


def _certificates(data: bytes) -> list[x509.Certificate]:
    try:
        if b"-----BEGIN" in data:
            return x509.load_pem_x509_certificates(data)
        return [x509.load_der_x509_certificate(data)]
    except ValueError:
        return []


def _private_key(data: bytes, passphrase: bytes | None) -> PrivateKeyTypes:
    """Raises TypeError for want of a passphrase, and ValueError for a wrong one or for no key."""
    if block := _PEM_KEY.search(data):
        return serialization.load_pem_private_key(block[0], passphrase)
    return serialization.load_der_private_key(data, passphrase)


def _unlock(path: Path, data: bytes) -> PrivateKeyTypes:
    try:
        return _private_key(data, None)
    except (ValueError, UnsupportedAlgorithm):
        hint = "From a .p12 or .pfx file, `openssl pkcs12` makes one." if data[:1] == b"0" else _ANOTHER
        raise BadInput(f"{path} holds no private key in PEM or DER", hint) from None
    except TypeError:
        passphrase = os.environ.get(PASSPHRASE)
    if passphrase is None:
        if not sys.stdin.isatty():
            hint = f"Put it in the variable {PASSPHRASE}."
            raise BadInput(f"{path} has a passphrase, and there is no terminal to ask on", hint)
        with contextlib.suppress(EOFError):
            passphrase = getpass.getpass(f"Passphrase for {path}: ")
    try:
        return _private_key(data, os.fsencode(passphrase or ""))
    except (ValueError, TypeError, UnsupportedAlgorithm):
        hint = f"Correct {PASSPHRASE}." if PASSPHRASE in os.environ else ""
        raise BadInput(f"that is not the passphrase of {path}", hint) from None


def _common_name(name: x509.Name) -> str:
    common = name.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return str(common[0].value) if common else name.rfc4514_string() or "a nameless certificate"


def can_be_signed(kernel: bytes) -> bool:
    """Only a kernel with CONFIG_EFI_STUB has a place for a signature."""
    return pe.header(kernel) is not None


def _signatures(kernel: bytes) -> bytes:
    return kernel[where] if (where := pe.signatures(kernel)) else b""


def _signing_certificate(kernel: bytes) -> x509.Certificate | None:
    # Past the first signature's header is PKCS #7 in DER, whose own length leaves out the padding.
    signed = _signatures(kernel)[8:]
    try:
        chain = pkcs7.load_der_pkcs7_certificates(signed[: 4 + int.from_bytes(signed[2:4], "big")])
    except (ValueError, UnsupportedAlgorithm):
        return None
    issuers = {each.issuer for each in chain if each.issuer != each.subject}
    return next((each for each in chain if each.subject not in issuers), None)


def signer(kernel: bytes) -> str:
    """The name of the certificate that a machine has to trust, such as `DEBIAN`. Empty if there is none.

    That is what the signature claims. `is_signed_by` checks it.
    """
    certificate = _signing_certificate(kernel)
    return _common_name(certificate.issuer) if certificate else ""


def is_signed_by(image: Path, certificate: x509.Certificate) -> bool:
    """Whether kexec would accept it from whoever trusts `certificate`. It takes no second signature."""
    signatures = _signatures(image.read_bytes())
    if len(signatures) - int.from_bytes(signatures[:4], "little") >= 8:
        return False
    with process.in_memory(certificate.public_bytes(Encoding.PEM)) as held:
        command = ["sbverify", f"--cert=/proc/self/fd/{held}", str(image.absolute())]
        return not process.run(command, check=False, pass_fds=[held]).returncode


def sign_kernel(image: Path, signed: Path, pair: KeyPair) -> None:
    """Writes `signed`, which may be `image` itself. Any other signature goes, since kexec takes only one."""
    kernel = image.read_bytes()
    if not can_be_signed(kernel):
        raise BadInput("a kernel without CONFIG_EFI_STUB cannot be signed", "Add that to its kconfig.")
    private = pair.private.private_bytes(
        Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with (
        process.in_memory(private) as key,
        process.in_memory(pair.pem.encode()) as certificate,
        process.in_memory(pe.without_signatures(kernel)) as bare,
    ):
        options = [f"--key=/proc/self/fd/{key}", f"--cert=/proc/self/fd/{certificate}", f"--output={signed}"]
        process.run(["sbsign", *options, f"/proc/self/fd/{bare}"], pass_fds=[key, certificate, bare])


def without_module_signature(module: bytes) -> bytes:
    """`module` is not compressed, here and below."""
    while module.endswith(_MODULE_MARK):
        end = len(module) - len(_MODULE_MARK) - _MODULE_TRAILER.size
        module = module[: end - _MODULE_TRAILER.unpack_from(module, end)[1]]
    return module


def module_is_signed(module: bytes) -> bool:
    return module.endswith(_MODULE_MARK)


def sign_module(module: bytes, pair: KeyPair) -> bytes:
    """What the kernel's scripts/sign-file makes of it, in place of any signature that it has."""
    bare, option = without_module_signature(module), pkcs7.PKCS7Options
    builder = pkcs7.PKCS7SignatureBuilder(bare).add_signer(pair.certificate, pair.private, hashes.SHA256())
    plain = [option.DetachedSignature, option.Binary, option.NoAttributes, option.NoCerts]
    signature = builder.sign(Encoding.DER, plain)
    return bare + signature + _MODULE_TRAILER.pack(_PKCS7, len(signature)) + _MODULE_MARK
