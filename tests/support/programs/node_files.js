// Prints what Node sees of the files in /dev/shm, and of a copy that it makes of them.
const fs = require("fs");

async function show(folder) {
    const device = fs.statSync(folder).dev;
    for (const entry of fs.readdirSync(folder, { withFileTypes: true })) {
        const path = `${folder}/${entry.name}`;
        if (entry.isDirectory()) {
            await show(path);
            continue;
        }
        const [about, later] = [fs.lstatSync(path), await fs.promises.lstat(path)];
        const kinds = [entry, about, later].map((each) => each.isFile());
        console.log(path, ...kinds, about.dev === device, about.nlink, about.size, fs.realpathSync(path));
    }
}

async function main() {
    await show("/dev/shm");
    fs.cpSync("/dev/shm/set", "copy", { recursive: true });
    await show("copy");
    fs.rmSync("copy", { recursive: true });
}

main();
