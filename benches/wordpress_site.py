"""Debian's WordPress with nginx, php-fpm and MariaDB, in a temporary folder and on loopback. It calls nobody."""

import getpass
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rig import LOOPBACK, free_port, nginx, running, serving, wait_for

PACKAGED = Path("/usr/share/wordpress")
POSTS, EDITORS, WORKERS = 2000, 10, 8
PASSWORD, PROTECTED_TEXT = "a drill's password", "only-with-the-password"

CONFIG = """<?php
define('DB_NAME', 'site'); define('DB_USER', 'root'); define('DB_PASSWORD', ''); define('DB_HOST', 'localhost:{folder}/db.sock');
define('WP_HOME', 'http://' . ($_SERVER['HTTP_HOST'] ?? 'localhost')); define('WP_SITEURL', WP_HOME);
define('DISABLE_WP_CRON', true); define('AUTOMATIC_UPDATER_DISABLED', true); define('FS_METHOD', 'direct');
$table_prefix = 'wp_';
if (!defined('ABSPATH')) define('ABSPATH', __DIR__ . '/');
require_once ABSPATH . 'wp-settings.php';
"""
OFFLINE = """<?php
add_filter('pre_http_request', fn() => new WP_Error('offline', 'The drill calls nobody.'));
add_filter('pre_wp_mail', '__return_true');
"""
INSTALL = """<?php
define('WP_INSTALLING', true);
require __DIR__ . '/site/wp-load.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';
[, $posts, $editors, $password, $protected] = $argv;
wp_install('Kabar', 'admin', 'admin@example.com', true, '', wp_slash($password));
update_option('show_avatars', 0);
update_option('default_pingback_flag', 0);
for ($n = 0; $n < $editors; $n++) {
    wp_insert_user(['user_login' => "editor$n", 'user_pass' => wp_slash($password), 'user_email' => "$n@example.com", 'role' => 'editor']);
}
mt_srand(1);
wp_mkdir_p(ABSPATH . 'wp-content/uploads');
for ($n = 0; $n < 60; $n++) {
    $image = imagecreatetruecolor(640, 360);
    for ($i = 0; $i < 200; $i++) imagefilledellipse($image, mt_rand(0, 640), mt_rand(0, 360), 60, 60, mt_rand(0, 0xffffff));
    imagejpeg($image, ABSPATH . "wp-content/uploads/$n.jpg");
}
$word = fn() => substr(str_shuffle('aaaeeiioubdgklmnprst'), 0, mt_rand(3, 9));
$post = fn($name, $content, $age, $lock = '') => $wpdb->insert($wpdb->posts, [
    'post_author' => 1, 'post_name' => $name, 'post_title' => ucfirst($word() . ' ' . $word()), 'post_content' => $content,
    'post_date' => $date = gmdate('Y-m-d H:i:s', time() - 3600 * ($age + 1)), 'post_date_gmt' => $date, 'post_password' => $lock,
]);
for ($n = 0; $n < $posts; $n++) {
    $part = fn($i) => '<p>' . implode(' ', array_map($word, range(1, 150))) . '</p><img src="/wp-content/uploads/' . ($n + 7 * $i) % 60 . '.jpg">';
    $post("story-$n", implode(array_map($part, range(0, 5))), $n);
}
$post('protected', $protected, $posts, 'open');
$wp_rewrite->set_permalink_structure('/%postname%/');
create_initial_taxonomies();
flush_rewrite_rules(false);
"""
FPM = """[global]
error_log = /dev/stderr
[site]
listen = {folder}/php.sock
listen.backlog = 4096
pm = static
pm.max_children = {workers}
"""
# The usual set-up, which gives nothing a lifetime.
NGINX = """
include /etc/nginx/mime.types;
server {{
    listen {host}:{port} backlog=4096; root {folder}/site; index index.php; client_max_body_size 8m;
    location / {{ try_files $uri $uri/ /index.php?$args; }}
    location ~ \\.php$ {{
        include /etc/nginx/fastcgi.conf; fastcgi_param HTTP_HOST $http_host; fastcgi_pass unix:{folder}/php.sock;
    }}
}}
"""


def run(*command: object) -> None:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, timeout=300, check=False)
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


@contextmanager
def wordpress(plugin: str = "") -> Iterator[int]:
    """Its port. `plugin` is PHP that it runs."""
    fpm = next(Path("/usr/sbin").glob("php-fpm*"), None)
    if not fpm or not PACKAGED.is_dir():
        sys.exit("WordPress or php-fpm is missing; scripts/wordpress-drill installs them")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, port, user = Path(name), free_port(), f"--user={getpass.getuser()}"
        shutil.copytree(PACKAGED, folder / "site", ignore=lambda at, names: [it for it in names if not Path(at, it).exists()])
        (folder / "site/wp-config.php").write_text(CONFIG.format(folder=folder))
        (folder / "site/wp-content/mu-plugins").mkdir()
        (folder / "site/wp-content/mu-plugins/offline.php").write_text(OFFLINE + plugin)
        (folder / "install.php").write_text(INSTALL)
        (folder / "fpm.conf").write_text(FPM.format(folder=folder, workers=WORKERS))

        data, socket = f"--datadir={folder}/db", f"--socket={folder}/db.sock"
        run("mariadb-install-db", "--no-defaults", data, user, "--auth-root-authentication-method=normal", "--skip-name-resolve")
        server = ["mariadbd", "--no-defaults", data, socket, user, "--skip-networking", "--innodb-flush-log-at-trx-commit=0"]
        stack.enter_context(running(server, folder / "db.log"))
        wait_for("MariaDB listens", (folder / "db.sock").exists)
        run("mariadb", "--no-defaults", socket, "--user=root", "--execute=create database site")
        run("php", folder / "install.php", POSTS, EDITORS, PASSWORD, PROTECTED_TEXT)

        php = [str(fpm), "--nodaemonize", "--allow-to-run-as-root", "--fpm-config", f"{folder}/fpm.conf"]
        stack.enter_context(running(php, folder / "php.log"))
        wait_for("PHP listens", (folder / "php.sock").exists)
        http = NGINX.format(host=LOOPBACK, port=port, folder=folder)
        stack.enter_context(serving(nginx(folder, "nginx", http), port, folder / "nginx.log"))
        yield port
